package host

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"
)

// CPUUse is how a job wants the machine's CPUs.
type CPUUse string

const (
	Shared    CPUUse = "shared"    // any that no other job has to itself
	Exclusive CPUUse = "exclusive" // all, with no other job running
	Pinned    CPUUse = "pinned"    // one, to itself
)

var allowedCPUs = sync.OnceValue(func() (cpus []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // fails only past 1024 CPUs
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
})

// LeaseCPUs waits for CPUs, among all runs on the machine. It returns those
// that the job must keep to, or none if it may use all.
func LeaseCPUs(ctx context.Context, use CPUUse) (*Lease, []int, error) {
	l, err := openLease("cpus")
	if err != nil {
		return nil, nil, err
	}
	// Byte 1+N stands for CPU N. Byte 0 is a gate: a job that needs CPUs to
	// itself closes it while it waits, so that shared jobs cannot starve it.
	gate, kind := int16(unix.F_WRLCK), int16(unix.F_WRLCK)
	if use != Exclusive && use != Pinned {
		gate, kind = unix.F_RDLCK, unix.F_RDLCK
	}
	var cpus []int
	err = Until(ctx, func() bool {
		if !l.try(gate, 0, 1) {
			return false
		}
		if use != Pinned && l.try(kind, 1, 0) {
			return true
		}
		for _, cpu := range allowedCPUs() {
			if use != Exclusive && (use != Pinned || cpus == nil) && l.try(kind, 1+cpu, 1) {
				cpus = append(cpus, cpu)
			}
		}
		return cpus != nil
	})
	if err != nil {
		l.Release()
		return nil, nil, err
	}
	l.try(unix.F_UNLCK, 0, 1)
	return l, cpus, nil
}
