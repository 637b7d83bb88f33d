package host

import (
	"time"

	"golang.org/x/sys/unix"
)

// queuePatience is how long a free lock is left for an earlier waiter, which may have been stopped.
const queuePatience = 2 * time.Second

// Ticket is one job's place in the queue of each lock that it waits for. A
// waiter locks the byte of the lock's file that its arrival time numbers, so
// the kernel ends its place with it. A Ticket is for one goroutine.
type Ticket struct {
	number int
	places map[string]*place
}

type place struct {
	*Lease
	wanted bool      // since the last Settle
	held   time.Time // when the lock was last seen to have a holder
}

// NewTicket returns a ticket that comes after all that exist. Close it after use.
func NewTicket() *Ticket {
	return &Ticket{number: int(time.Now().UnixNano()), places: map[string]*place{}}
}

// TryLock is the package's TryLock, but it leaves the lock to earlier tickets,
// and joins the queue if it returns a *BusyError.
func (t *Ticket) TryLock(name string) (*Lease, error) {
	l, err := openLease(name + ".lock")
	if err != nil {
		return nil, err
	}
	p := t.places[name]
	held := l.taken(0, 1)
	yields := !held && l.taken(1, t.number-1) && (p == nil || time.Since(p.held) < queuePatience)
	if yields {
		err = &BusyError{name, "a job that has waited longer"}
	} else if err = l.take(name); err == nil {
		return l, nil
	}
	if p == nil {
		p = &place{Lease: l, held: time.Now()}
		t.places[name] = p
		l.try(unix.F_RDLCK, t.number, 1)
	} else {
		l.Release()
	}
	if p.wanted = true; held {
		p.held = time.Now()
	}
	return nil, err
}

// Settle leaves each queue that has not turned the ticket away since the last
// call. So a waiter keeps nothing idle, and cannot deadlock with a holder.
func (t *Ticket) Settle() {
	for name, p := range t.places {
		if !p.wanted {
			p.Release()
			delete(t.places, name)
		}
		p.wanted = false
	}
}

// Close leaves every queue.
func (t *Ticket) Close() {
	for _, p := range t.places {
		p.Release()
	}
	clear(t.places)
}

// taken reports whether another lease has any of these bytes.
func (l *Lease) taken(start, length int) bool {
	query := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(start), Len: int64(length)}
	return unix.FcntlFlock(l.file.Fd(), unix.F_OFD_GETLK, &query) == nil && query.Type != unix.F_UNLCK
}
