package server_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"hilrig/captures"
	"hilrig/captures/pcap"
	"hilrig/fixtures/labnet"
	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/wire"
	"hilrig/rig/run"
)

func TestReadClockFindsAnOffset(t *testing.T) {
	s := newSite(t)
	behind := s.member("behind", lab.User).Server.From
	lab.Time.Answer(behind, func(context.Context, wire.Address, lab.None) (time.Time, error) {
		return time.Now().Add(-time.Hour), nil
	})
	c := must(lab.ReadClock(s.ctx(), wire.Peer{From: s.admin.Server.From, To: behind.Address, Patience: lab.Patience}))(s)
	if (c.Offset - time.Hour).Abs() > c.Uncertainty {
		t.Errorf("a clock that is an hour ahead reads as %+v", c)
	}
}

// The agent is played, since every namespace has the machine's own time of day.
func TestRunTakesAnAgentsOffsetOutOfItsTimes(t *testing.T) {
	s := newSite(t)
	ahead, noon := s.member("ahead", lab.AgentRole), time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	report := lab.Report{Life: lab.Life{Home: "h"}, Boards: []lab.Offer{{Board: rig.Board{Name: "b"}, Locks: []string{"b"}}}}
	must(lab.Sync.Ask(s.ctx(), ahead.Server, report))(s)
	clock := rig.Clock{Offset: time.Minute, Uncertainty: time.Millisecond}
	must(lab.OpenRun.Ask(s.ctx(), s.admin.Server, lab.Opening{Run: rig.Run{ID: "r"}, Clock: clock}))(s)
	order := &run.Order{Job: rig.Job{ID: "j", Suite: "j"}, Wants: boards("b").Boards, Timeout: 1, MaxLogMiB: 1}
	must(lab.Submit.Ask(s.ctx(), s.admin.Server, lab.Job{ID: "j", Run: "r", Needs: lab.Needs{Wants: order.Wants}, Wait: time.Hour, Order: order}))(s)
	ticket := must(lab.Sync.Ask(s.ctx(), ahead.Server, report))(s)[0].Ticket

	folder := must(evidence.Create(t.TempDir()))(s)
	defer folder.Close()
	recorder := captures.NewRecorder(folder.Path(evidence.SpoolDir))
	for _, err := range []error{
		must(recorder.Text("b console"))(s).Line(noon.Add(time.Hour), "at noon"),
		recorder.Merge(folder.Path(evidence.TraceFile)),
		folder.Append(&rig.Event{Type: rig.Observed, Observation: &rig.Observation{Action: "power", Device: "b", Started: noon.Add(time.Hour)}}),
		folder.Append(&rig.Event{Type: rig.JobFinished, Job: &order.Job}),
	} {
		must(0, err)(s)
	}
	file := filepath.Join(t.TempDir(), "evidence")
	blob := must(lab.PackFile(file, folder.Dir))(s)
	defer lab.NewShelf(ahead.Server.From).Lend(blob, file)()
	clock.Offset += time.Hour
	must(lab.Finish.Ask(s.ctx(), ahead.Server, lab.Finishing{Ticket: ticket, Ending: lab.Ending{Evidence: &blob, Clock: clock}}))(s)

	empty := must(lab.PackFile(file+"2", t.TempDir()))(s)
	defer lab.NewShelf(s.admin.Server.From).Lend(empty, file+"2")()
	must(lab.CloseRun.Ask(s.ctx(), s.admin.Server, lab.Closing{Run: "r", Folder: empty, Detach: true}))(s)
	labnet.Until(t, "the run", func() bool { return !must(s.Server.Run("r"))(s).Ended.IsZero() })

	clocks := must(evidence.Read(s.RunDir("r")))(s).Runs[0].Clocks
	if len(clocks) != 1 || clocks[0] != (rig.Clock{Agent: "ahead", Offset: time.Hour, Uncertainty: 2 * time.Millisecond}) {
		t.Errorf("the run has the clocks %+v", clocks)
	}
	times := map[string]time.Time{}
	for event, err := range evidence.Events(s.RunDir("r")) {
		if o := must(event, err)(s).Observation; o != nil {
			times[o.Device] = o.Started
		}
	}
	trace := must(os.Open(filepath.Join(s.RunDir("r"), evidence.TraceFile)))(s)
	defer trace.Close()
	reader := must(pcap.NewReader(trace))(s)
	for record := (pcap.Record{}); ; {
		err := reader.Next(&record)
		if err == io.EOF { //nolint:errorlint // it is never wrapped
			break
		}
		times[reader.Interfaces[must(record, err)(s).Interface].Name] = time.Unix(0, record.Time)
	}
	if !times["ahead/b"].Equal(noon) || !times["ahead/b console"].Equal(noon) {
		t.Errorf("what happened at noon is at %v", times)
	}
}
