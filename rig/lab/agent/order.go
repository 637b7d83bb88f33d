package agent

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"hilrig/firmware"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/run"
)

// firmwareKept is how long firmware stays cached after its last use.
const firmwareKept = 7 * 24 * time.Hour

func (w *work) carryOrder(grant *lab.Grant) error {
	images := run.Images{}
	for name, parcel := range grant.Firmware {
		w.setStage("fetching the firmware")
		f, err := w.unwrap(w.ctx, parcel)
		if err != nil {
			return err
		}
		images[name] = f
	}
	folder, err := evidence.Create(w.path(runDir))
	if err != nil {
		return err
	}
	defer folder.Close()
	order := *grant.Order
	order.Wants = w.Wants
	return run.Carry(w.ctx, &order, images, folder, run.Options{Control: w.agent.Control, Progress: w})
}

// Stage is as run.Progress says. A job that would have to wait goes back to the queue instead.
func (w *work) Stage(_, text string) {
	w.mu.Lock()
	waits := !w.touched && strings.HasPrefix(text, "waiting")
	w.touched = !waits
	w.mu.Unlock()
	if waits {
		w.stop(errDeclined)
	} else {
		w.setStage(text)
	}
}

// Finished is as run.Progress says. The client judges the evidence for itself.
func (*work) Finished(string, []rig.Result) {}

func (w *work) unwrap(ctx context.Context, parcel lab.Parcel) (*firmware.Firmware, error) {
	dir, err := os.MkdirTemp(w.path(""), imagesDir)
	if err != nil {
		return nil, err
	}
	forUF2 := true
	for _, want := range w.Wants {
		flasher := w.agent.board(want.Name).Flash
		forUF2 = forUF2 && flasher != nil && flasher.Driver == "uf2"
	}
	return parcel.Unwrap(dir, forUF2, func(b lab.Blob) (string, error) { return w.agent.fetch(ctx, b) })
}

// fetch returns the path of a file in the cache, which it downloads unless that has it intact.
func (a *Agent) fetch(ctx context.Context, b lab.Blob) (string, error) {
	turn, _ := a.fetching.LoadOrStore(b.SHA256[:2], &sync.Mutex{})
	turn.(*sync.Mutex).Lock()
	defer turn.(*sync.Mutex).Unlock()
	path := a.path(firmwareDir, b.SHA256)
	if cached, _ := lab.BlobOf(path); cached == b {
		return path, os.Chtimes(path, time.Time{}, time.Now())
	}
	return path, b.Download(ctx, path, func() (io.ReadCloser, error) { return lab.GetFirmware.Stream(ctx, a.server, b) })
}

func (a *Agent) sweepFirmware() {
	cached, _ := filepath.Glob(a.path(firmwareDir, "*")) // what is missed stays until the next sweep
	for _, path := range cached {
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > firmwareKept {
			_ = os.Remove(path)
		}
	}
}
