package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"hilrig/devices/host"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/client"
)

// withLabFlag lets a command reach a lab's hardware too.
func (r *reach) withLabFlag(c *cobra.Command) *reach {
	labFlag(c, &r.lab)
	c.MarkFlagsMutuallyExclusive("lab", "bench")
	c.PreRunE = func(c *cobra.Command, _ []string) error {
		if r.lab == "" && c.Flags().Changed("lab") { // or it would switch a board of the same name here
			return errEmptyLab
		}
		return nil
	}
	return r
}

func sayWaiting(why string) { fmt.Fprintln(os.Stderr, "waiting:", printable(why)) }

// byHandInLab works under the caller's own lease, or else takes one for as long as use runs.
func (r *reach) byHandInLab(ctx context.Context, in *client.Client, request control.Request, use func(*client.Lease) error) error {
	request.Waiting = sayWaiting
	l, err := in.ByHand(ctx, request, r.wait)
	if err != nil {
		return err
	}
	err = use(l)
	return cmp.Or(err, l.Release())
}

// leaseTerms holds the flags of rig lease for a lab.
type leaseTerms struct{ lab.Terms }

func (t *leaseTerms) flags(c *cobra.Command) {
	t.For = lab.DefaultLease
	c.Flags().Var((*evidence.Age)(&t.For), "for", "with --lab, the `age` at which the lease expires, such as 2h or 3d")
	c.Flags().BoolVar(&t.Detached, "detach", false, "with --lab, run nothing, and hold the boards until the expiry or rig release")
}

func (r *reach) leaseInLab(ctx context.Context, request control.Request, terms lab.Terms, command []string) error {
	return withLab(r.lab, func(in *client.Client) error {
		request.Waiting = sayWaiting
		l, err := in.Lease(ctx, request, terms, r.wait)
		if err != nil {
			return err
		}
		if terms.Detached || isTerminal(os.Stderr) {
			fmt.Fprintf(os.Stderr, "%s is yours until %s\n", oneLine(l.Target), l.Until.Local().Format(time.DateTime))
		}
		if terms.Detached {
			fmt.Println(l.ID)
			return nil
		}
		env, err := l.Serve()
		if err != nil {
			return cmp.Or(err, l.Release())
		}
		told := make(chan struct{})
		untold := context.AfterFunc(l.Context(), func() {
			fmt.Fprintf(os.Stderr, "rig: lost %s: %s\n", oneLine(l.Target), printable(context.Cause(l.Context()).Error()))
			close(told)
		})
		status, err := host.Foreground(command, env)
		if !untold() {
			<-told
			_ = l.Release() // which would say the same
			return exitRig
		} else if err = cmp.Or(err, l.Release()); err != nil || status == 0 {
			return err
		}
		return exitStatus(status)
	})
}

// releaseInLab ends the caller's lease on a board. With none, it is rig release on the board's agent.
func (r *reach) releaseInLab(ctx context.Context, board string) (released []string, err error) {
	err = withLab(r.lab, func(in *client.Client) error {
		if own, err := lab.FindLease.Ask(ctx, in.Server, board); err != nil {
			return err
		} else if own != nil {
			if _, err = lab.Cancel.Ask(ctx, in.Server, lab.Stopping{ID: own.ID, Why: "rig release"}); err == nil {
				released = []string{own.Target}
			}
			return err
		}
		return r.byHandInLab(ctx, in, onBoards(board), func(l *client.Lease) (err error) {
			released, err = lab.LetGo.Ask(ctx, l.Peer, lab.Leased[string]{Ticket: l.Ticket, Request: l.Own(board)})
			return err
		})
	})
	return released, err
}

// viewInLab shows a console without holding its board.
func (r *reach) viewInLab(ctx context.Context, t *terminal) error {
	if r.lab == "" || t.reset {
		return errors.New("--view needs --lab, and cannot go with --reset")
	} else if t.span > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Duration(t.span))
		defer cancel()
	}
	return withLab(r.lab, func(in *client.Client) error {
		b, err := findBoard(context.WithoutCancel(ctx), in, t.board)
		if err != nil {
			return err
		}
		return client.Overhear(ctx, in.Server.From, b.Name, t)
	})
}

func (t *terminal) Write(data []byte) (int, error) {
	return len(data), t.show(control.Chunk{Time: time.Now(), Data: data})
}
