package run

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"hilrig/devices/console"
	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
)

// flashScript is the plugin's flash command. It asks the run, which holds the board.
const flashScript = `#!/bin/sh
echo > "$RIG_WORK/ask" && read -r answer < "$RIG_WORK/answer" && [ "$answer" = ok ]
`

// unreadFor is how long the plugin may leave its port unread before output is dropped.
const unreadFor = time.Second

// pytestPort stands between Zephyr's pytest plugin and a board. So the plugin
// works on any board of a bench, with no west, and sees a serial port that has
// nothing from the image before.
type pytestPort struct {
	*equipment
	firmware          *firmware.Firmware
	script            string
	ours, theirs      *os.File
	ask, answer       *os.File
	flashLog, printed *evidence.Log

	stop    context.CancelFunc
	running sync.WaitGroup
	mu      sync.Mutex
	faults  []*rig.Fault // of the rig or the board, which pytest would lay on a test
}

func openPytestPort(ctx context.Context, e *equipment, f *firmware.Firmware, work string) (*pytestPort, error) {
	j, folder := e.job, e.runner.folder
	p := &pytestPort{
		equipment: e, firmware: f, script: filepath.Join(work, "flash"),
		flashLog: folder.Log(j.file("flash.log"), j.logLimit()), printed: folder.Log(j.file("console.log"), j.logLimit()),
	}
	fifo := func(name string) (*os.File, error) {
		if err := syscall.Mkfifo(filepath.Join(work, name), 0o600); err != nil {
			return nil, fmt.Errorf("make a pipe in %s: %w", work, err)
		}
		return os.OpenFile(filepath.Join(work, name), os.O_RDWR, 0)
	}
	var errs [3]error
	p.ask, errs[0] = fifo("ask")
	p.answer, errs[1] = fifo("answer")
	p.ours, p.theirs, errs[2] = console.OpenPTY()
	ctx, p.stop = context.WithCancel(ctx)
	if err := errors.Join(append(errs[:], os.WriteFile(p.script, []byte(flashScript), 0o700))...); err != nil {
		p.close()
		return nil, err
	}
	p.running.Go(func() { p.serveFlashes(ctx) })
	p.running.Go(func() { p.passInput(ctx) })
	return p, nil
}

// serveFlashes flashes the board whenever the plugin asks, and passes on what it then prints.
func (p *pytestPort) serveFlashes(ctx context.Context) {
	stopPassing := func() {}
	for asks := bufio.NewScanner(p.ask); asks.Scan(); {
		stopPassing()
		boot, err := p.Boot(ctx, "", p.firmware, p.flashLog)
		if err != nil {
			p.note(ctx, faultOf(err, rig.Flash))
			fmt.Fprintln(p.answer, "failed")
			continue
		}
		passing, cancel := context.WithCancel(ctx)
		passed := make(chan struct{})
		stopPassing = func() { cancel(); <-passed }
		go func() {
			defer close(passed)
			defer boot.Console.Close()
			p.note(ctx, copyConsole(passing, boot.Console, func(chunk control.Chunk) {
				_, _ = p.printed.Write(chunk.Data) // it keeps its error for when it is closed
				_, _ = dropping{p.ours}.Write(chunk.Data)
			}))
		}()
		fmt.Fprintln(p.answer, "ok")
	}
	stopPassing()
}

// dropping loses what nobody reads, as a serial port does between two tests.
type dropping struct{ *os.File }

func (d dropping) Write(data []byte) (int, error) {
	_ = d.SetWriteDeadline(time.Now().Add(unreadFor)) // it fails only once closed
	return d.File.Write(data)
}

func (p *pytestPort) passInput(ctx context.Context) {
	for buffer := make([]byte, 4096); ; {
		n, err := p.ours.Read(buffer)
		if err != nil {
			return
		}
		p.note(ctx, faultOf(p.Type(ctx, "", buffer[:n]), rig.Console))
	}
}

// note keeps a fault, unless the port's own closing caused it.
func (p *pytestPort) note(ctx context.Context, fault *rig.Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if fault != nil && ctx.Err() == nil && len(p.faults) < 10 {
		p.faults = append(p.faults, fault)
	}
}

// close ends the port, and gives the job its logs and faults.
func (p *pytestPort) close() {
	p.stop()
	for _, f := range []io.Closer{p.ask, p.answer, p.ours, p.theirs} {
		f.Close()
	}
	p.running.Wait()
	j := p.job
	for _, log := range []*evidence.Log{p.printed, p.flashLog} {
		if p.faults = append(p.faults, faultOf(log.Close(), rig.Capture)); log.Name() != "" {
			j.Logs = append(j.Logs, log.Name())
		}
	}
	for _, fault := range p.faults {
		j.fail(fault)
	}
}
