package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"hilrig/devices"
	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/bench"
)

// holderSocket returns where this user's holder listens, in a folder that nobody else can enter.
func holderSocket() (string, error) {
	state, err := host.StateDir()
	if err != nil {
		return "", err
	}
	dir, err := filepath.Abs(filepath.Join(state, fmt.Sprint("holder-", os.Geteuid())))
	if err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if !info.IsDir() || info.Mode().Perm() != 0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", devices.Missing(dir + " is not a private folder of this user's; remove it")
	}
	return filepath.Join(dir, "socket"), nil
}

func noHolder(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

// startHolder hands a new holder its socket already listening, so that no caller has to wait for it.
func startHolder(path string) error {
	_ = os.Remove(path) // listen reports a file that is in the way
	l, err := listen(path)
	if err != nil {
		return err
	}
	defer l.Close()
	socket, err := l.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	_, err = host.Detach(holderName, socket)
	return err
}

// kept is a device that the holder has open for this process.
type kept struct {
	socket, key string
	loan        *call[receipt]
	opened      receipt
}

// keep returns a role's device from the holder. With onlyKept it returns nil
// unless the holder has it already. It returns nil for a device that needs no holder.
func (b *board) keep(ctx context.Context, role string, keys bench.Checked, onlyKept bool) (*kept, error) {
	if _, volatile := keys.(bench.Volatile); !volatile {
		return nil, nil
	}
	socket, err := holderSocket()
	if err != nil {
		return nil, err
	}
	settings, _ := json.Marshal(keys) // keys are plain data
	o := order{
		Op: "open", Key: cmp.Or(keys.Identity(), b.Locks[0]), OnlyKept: onlyKept, Socket: socket,
		Bench: b.hold.controller.benchOf(b.Board), Board: b.Name, Role: role, Settings: fmt.Sprintf("%T%s", keys, settings),
	}
	starting, err := host.Lock(ctx, filepath.Base(filepath.Dir(socket)))
	if err != nil {
		return nil, err
	}
	defer starting.Release()
	k := &kept{socket: socket, key: o.Key}
	// A holder that keeps nothing may exit just as it is called.
	for range 3 {
		if k.loan, err = send[receipt](socket, o); noHolder(err) {
			if onlyKept {
				return nil, nil
			}
			if err := startHolder(socket); err != nil {
				return nil, fmt.Errorf("start %s: %w", holderName, err)
			}
		}
		if err != nil {
			continue
		}
		if k.opened, err = k.loan.next(ctx); k.opened.Open {
			return k, nil
		}
		if k.loan.hangUp(); err == nil {
			return nil, k.opened.err()
		}
	}
	return nil, fmt.Errorf("%s does not answer: %w", holderName, err)
}

func (c *Controller) benchOf(b *bench.Board) string {
	if b.OnDemand {
		return ""
	}
	return c.bench.Path
}

// LetGo makes the holder close what it keeps of a held board, or of every board
// if name is "". It returns what that was.
func (h *Hold) LetGo(ctx context.Context, name string) ([]string, error) {
	o := order{Op: "release"}
	if name != "" {
		b, err := h.board(name)
		if err != nil {
			return nil, err
		}
		o.Bench, o.Board = h.controller.benchOf(b.Board), b.Name
	}
	socket, err := holderSocket()
	if err != nil {
		return nil, err
	}
	r, err := ask[receipt](ctx, socket, o)
	if noHolder(err) {
		return nil, nil
	}
	return r.Released, blame(ctx, rig.Teardown, cmp.Or(err, r.err()))
}

// relayed is an error from the holder, which is still of the kind that it was there.
type relayed struct {
	text string
	kind error
}

func (e *relayed) Error() string { return e.text }

func (e *relayed) Unwrap() error { return e.kind }

func (r receipt) err() error {
	switch {
	case r.Error == "":
		return nil
	case r.Kind == 0:
		return errors.New(r.Error)
	}
	return &relayed{r.Error, errorKinds()[r.Kind-1]}
}

func (k *kept) do(ctx context.Context, op string, on bool) (receipt, error) {
	r, err := ask[receipt](ctx, k.socket, order{Op: op, Key: k.key, On: on})
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%s no longer keeps it open (%w); run the command again", holderName, err)
	}
	return r, cmp.Or(err, r.err())
}

// Close leaves the device with the holder.
func (k *kept) Close() error {
	k.loan.hangUp()
	return nil
}

// Set makes a kept device a devices.Switch.
func (k *kept) Set(ctx context.Context, on bool) error {
	_, err := k.do(ctx, "set", on)
	return err
}

func (k *kept) Get(ctx context.Context) (bool, error) {
	r, err := k.do(ctx, "get", false)
	return r.On, err
}

type keptLine struct{ *kept }

// lineLimit bounds a call on a kept line, whose methods take no context.
const lineLimit = 10 * time.Second

func (l keptLine) Set(active bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), lineLimit)
	defer cancel()
	return l.kept.Set(ctx, active)
}

func (l keptLine) Get() (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lineLimit)
	defer cancel()
	return l.kept.Get(ctx)
}

func (l keptLine) Edge(ctx context.Context) (bool, time.Time, error) {
	r, err := l.do(ctx, "edge", false)
	return r.On, r.At, err
}

// keptEmulator's callers take turns, as they do through board.turn.
type keptEmulator struct {
	*kept
	died    func(error)
	unwatch func()
}

func newKeptEmulator(k *kept, died func(error)) *keptEmulator {
	e := &keptEmulator{kept: k, died: died}
	e.watch()
	return e
}

func (e *keptEmulator) watch() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	e.unwatch = func() { cancel(); <-done }
	go func() {
		defer close(done)
		if _, err := e.do(ctx, "watch", false); err != nil && ctx.Err() == nil {
			e.died(err)
		}
	}()
}

// change stops watching meanwhile, so that no news of the old boot's end comes after it.
func (e *keptEmulator) change(ctx context.Context, op string, on bool) error {
	e.unwatch()
	defer e.watch()
	_, err := e.do(ctx, op, on)
	return err
}

func (e *keptEmulator) Set(ctx context.Context, on bool) error { return e.change(ctx, "set", on) }

func (e *keptEmulator) Halt(ctx context.Context) error { return e.change(ctx, "halt", false) }

func (e *keptEmulator) Reset(ctx context.Context) error { return e.change(ctx, "reset", false) }

func (e *keptEmulator) ConsolePath() string { return e.opened.Console }

func (e *keptEmulator) GDBSocket() string { return e.opened.GDB }

func (e *keptEmulator) Close() error {
	e.unwatch()
	return e.kept.Close()
}
