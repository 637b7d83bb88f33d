package multicast

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"hilrig/captures/multicast/netstate"
)

// maxBystanders bounds the sockets on other ports that are shown as candidates.
const maxBystanders = 8

func processNetNS(pid int) string { return fmt.Sprintf("/proc/%d/ns/net", pid) }

// applicationSockets lists the calling thread's sockets that may be meant for the flow.
func (r *Receiver) applicationSockets() []netstate.Socket {
	app := r.evidence.Application
	sockets, err := netstate.ReadSockets()
	if err == nil && app.PID != 0 {
		err = netstate.Claim(sockets, app.PID)
		sockets = slices.DeleteFunc(sockets, func(s netstate.Socket) bool { return s.PID == 0 })
	}
	if errors.Is(err, fs.ErrNotExist) && app.Known {
		err = fmt.Errorf("process %d ended while rig listened", app.PID)
	}
	if err != nil {
		r.gap("socket table", err)
		return nil
	}
	app.Known = true
	if app.PID != 0 {
		return sockets
	}
	onPort := func(s netstate.Socket) bool { return s.Local.Port() == r.flow.Group.Port() }
	if slices.ContainsFunc(sockets, onPort) {
		return slices.DeleteFunc(sockets, func(s netstate.Socket) bool { return !onPort(s) })
	}
	sockets = slices.DeleteFunc(sockets, func(s netstate.Socket) bool {
		return s.Local.Addr() != r.flow.Group.Addr() && !s.Local.Addr().IsUnspecified()
	})
	distance := func(s netstate.Socket) int {
		d := int(s.Local.Port()) - int(r.flow.Group.Port())
		return max(d, -d)
	}
	slices.SortFunc(sockets, func(a, b netstate.Socket) int { return distance(a) - distance(b) })
	return sockets[:min(len(sockets), maxBystanders)]
}

// finishApplication records the sockets that were there at the start or the end.
func (r *Receiver) finishApplication() {
	app := r.evidence.Application
	app.Sockets = r.applicationSockets()
	for _, was := range r.sockets {
		if i := slices.IndexFunc(app.Sockets, func(s netstate.Socket) bool { return s.Inode == was.Inode }); i >= 0 {
			app.Sockets[i].Drops -= was.Drops
		} else {
			was.Drops = 0
			app.Sockets = append(app.Sockets, was)
		}
	}
	if app.PID == 0 {
		netstate.FindOwners(app.Sockets)
	} else if inode, err := namespaceInode(processNetNS(app.PID)); err == nil {
		app.Name, app.Elsewhere = netstate.ProcessName(app.PID), inode != r.inode
	}
}
