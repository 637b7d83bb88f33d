package judge

import (
	"cmp"
	"io"
	"os"
	"strings"
	"testing"

	"hilrig/rig"
)

var (
	stopped  = rig.Ending{How: rig.Stopped}
	timedOut = rig.Ending{How: rig.TimedOut, After: 5e9}
	cutShort = rig.Ending{How: rig.Cut}
	segfault = rig.Ending{How: rig.Signaled, Code: 11}
)

func exited(code int) rig.Ending { return rig.Ending{How: rig.Exited, Code: code} }

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// splice replaces the first old, which must be there.
func splice(t testing.TB, text, old, replacement string) string {
	t.Helper()
	if !strings.Contains(text, old) {
		t.Fatalf("no %q to replace", old)
	}
	return strings.Replace(text, old, replacement, 1)
}

// trial is one job and the rows that it must give.
type trial struct {
	name           string
	criteria       rig.Criteria
	job            rig.Job
	end            rig.Ending
	stdout, stderr string
	report         string
	want           string // as outline writes it
	says           string // part of some row's detail, notes or skips
	state          State  // before the end, unless Running
}

// outline writes rows as "name=reason", or just the name for a pass.
func outline(rows []rig.Result) string {
	var parts []string
	for _, row := range rows {
		parts = append(parts, strings.TrimSuffix(row.Case+"="+string(row.Reason), "="))
	}
	return strings.Join(parts, " ")
}

func fed(t testing.TB, c rig.Criteria, stdout string) *Judge {
	t.Helper()
	j, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(j.Stdout(), stdout)
	return j
}

func (tr trial) rows(t testing.TB) []rig.Result {
	t.Helper()
	j := fed(t, tr.criteria, tr.stdout)
	_, _ = io.WriteString(j.Stderr(), tr.stderr)
	j.ReadReport(strings.NewReader(tr.report))
	if got := j.State(); tr.state != Running && got != tr.state {
		t.Errorf("state %d, want %d", got, tr.state)
	}
	job := tr.job
	job.Suite, job.Criteria, job.Ending = cmp.Or(job.Suite, "suite"), tr.criteria, tr.end
	return j.Results(&job)
}

func try(t *testing.T, trials ...trial) {
	t.Helper()
	for _, tr := range trials {
		t.Run(tr.name, func(t *testing.T) {
			rows := tr.rows(t)
			var said []string
			for _, row := range rows {
				said = append(append(append(said, row.Detail), row.Notes...), row.Skips...)
				if row.Status != row.Reason.Status() {
					t.Errorf("%s: status %s with reason %s", row.Case, row.Status, row.Reason)
				}
			}
			if got := outline(rows); got != tr.want || !strings.Contains(strings.Join(said, "\n"), tr.says) {
				t.Errorf("got  %s\nwant %s\nsaid %q\nwant %q", got, tr.want, said, tr.says)
			}
		})
	}
}

func as(format string) rig.Criteria { return rig.Criteria{Format: format} }

func TestNewRefusesBadCriteria(t *testing.T) {
	for want, c := range map[string]rig.Criteria{
		`unknown format "xunit"`: as("xunit"),
		`pattern "("`:            {Expect: []rig.Expect{{Never: "("}}},
		"at least one pattern":   as(rig.FormatPatterns),
		"empty pattern":          {Record: []string{""}},
	} {
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
