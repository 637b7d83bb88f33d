package dashboard

import (
	"bufio"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/lab"
)

// metrics writes Prometheus's text format. All are gauges of the lab's state, so a restart resets nothing.
func (d *Dashboard) metrics(v visit) {
	v.ResponseWriter.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	out := bufio.NewWriter(v.ResponseWriter)
	defer out.Flush()
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	// gauge returns what writes one sample, given the value of each label.
	gauge := func(name, help string, labels ...string) func(float64, ...string) {
		fmt.Fprintf(out, "# HELP rig_%s %s\n# TYPE rig_%[1]s gauge\n", name, help)
		return func(value float64, texts ...string) {
			pairs := make([]string, len(labels))
			for i, label := range labels {
				pairs[i] = label + `="` + escape.Replace(strings.ToValidUTF8(texts[i], "\uFFFD")) + `"`
			}
			fmt.Fprintf(out, "rig_%s{%s} %v\n", name, strings.Join(pairs, ","), value)
		}
	}
	is := map[bool]float64{true: 1}
	state := d.lab.State()

	sample := gauge("agent_up", "Whether an agent is live.", "agent")
	for _, a := range state.Agents {
		sample(is[a.Live], a.Name)
	}
	sample = gauge("board_condition", "1 for the condition that a board is in.", "board", "platform", "condition")
	for _, b := range state.Boards {
		for _, c := range conditions {
			sample(is[b.Condition == c.Condition], b.Name, b.Platform, string(c.Condition))
		}
	}
	var queued, longest float64
	for _, j := range state.Jobs {
		if j.Phase == lab.Queued {
			queued, longest = queued+1, max(longest, time.Since(j.Submitted).Seconds())
		}
	}
	sample = gauge("jobs", "Jobs and leases that wait or have boards.", "phase")
	sample(queued, string(lab.Queued))
	sample(float64(len(state.Jobs))-queued, string(lab.Running))
	gauge("queue_oldest_seconds", "How long the oldest job in the queue has waited.")(longest)

	latest := map[string]lab.RunState{}
	for _, r := range d.lab.Runs() {
		if r.Ended.After(latest[r.Name].Ended) {
			latest[r.Name] = r
		}
	}
	profiles := slices.Sorted(maps.Keys(latest))
	sample = gauge("last_run_passed", "Whether a profile's last run passed.", "profile")
	for _, name := range profiles {
		sample(is[latest[name].Verdict == rig.Pass], name)
	}
	sample = gauge("last_run_end_timestamp_seconds", "When a profile's last run ended.", "profile")
	for _, name := range profiles {
		sample(float64(latest[name].Ended.Unix()), name)
	}
	sample = gauge("last_run_results", "The rows of a profile's last run.", "profile", "status")
	for _, name := range profiles {
		s := latest[name].Summary
		for status, rows := range map[rig.Status]int{rig.Pass: s.Pass, rig.Fail: s.Fail, rig.Skip: s.Skip, rig.Blocked: s.Blocked, rig.Error: s.Error} {
			sample(float64(rows), name, string(status))
		}
	}
}
