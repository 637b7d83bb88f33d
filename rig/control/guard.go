package control

import (
	"encoding/json"
	"io"
	"os"
	"slices"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// The guard is a process that leaves a hold's boards safe if the hold's own
// process dies. It shares the hold's locks, so nobody gets a board before that.
const guardName = "rig-guard"

func init() {
	if len(os.Args) == 1 && os.Args[0] == guardName {
		os.Exit(runGuard())
	}
}

// charge is what a guard looks after.
type charge struct {
	Dir, Bench string
	// Boards gives the locks of each, which name its devices.
	Boards map[string][]string
}

// guard starts a guard, if any board has a safe state that would outlast this process.
func (h *Hold) guard() error {
	c := charge{Bench: h.controller.bench.Path, Boards: map[string][]string{}}
	for _, b := range h.boards {
		if b.Safe != "leave" && b.Emulator == nil {
			c.Boards[b.Name] = b.Locks
		}
	}
	if c.Bench == "" || len(c.Boards) == 0 {
		return nil
	}
	c.Dir, _ = os.Getwd() // which only a relative RIG_STATE needs
	theirs, ours, err := os.Pipe()
	if err != nil {
		return rig.Faultf(rig.Prepare, "start %s: %v", guardName, err)
	}
	defer theirs.Close()
	files := []*os.File{theirs}
	for _, lease := range h.locks {
		files = append(files, lease.File())
	}
	kill, err := host.Detach(guardName, files...)
	if err != nil {
		ours.Close()
		return rig.Faultf(rig.Prepare, "start %s: %v", guardName, err)
	}
	h.dismissGuard = func() { kill(); ours.Close() }
	_ = json.NewEncoder(ours).Encode(c) // fails only if someone has killed the guard
	return nil
}

func runGuard() int {
	_ = os.WriteFile("/proc/self/comm", []byte(guardName), 0) // only its name in ps
	host.KeepDescriptors()
	pipe := os.NewFile(3, "pipe")
	var c charge
	if json.NewDecoder(pipe).Decode(&c) != nil {
		return 1
	}
	_ = os.Chdir(c.Dir)
	b, err := bench.Load(c.Bench)
	if err != nil {
		return 1
	}
	h := &Hold{controller: New(b)}
	for _, board := range b.Boards {
		// After an edit of the file, the name may stand for devices that are not held.
		if slices.Equal(board.Locks, c.Boards[board.Name]) {
			h.add(board.Name, board)
		}
	}
	_, _ = io.Copy(io.Discard, pipe) // until the hold's process dies
	if h.Release() != nil {
		return 1
	}
	return 0
}
