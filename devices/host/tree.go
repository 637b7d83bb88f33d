package host

import "github.com/prometheus/procfs"

// descendants lists the live processes below root, parents first.
func descendants(root int) []procfs.ProcStat {
	all, _ := procfs.AllProcs() // with no /proc none is found, and teardown says so
	children := map[int][]procfs.ProcStat{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && (stat.State != "Z" || stat.NumThreads > 1) {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	found := children[root]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
		delete(children, found[i].PID)
	}
	return found
}
