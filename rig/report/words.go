package report

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"hilrig/captures/trace"
	"hilrig/rig"
)

// meaning says in a few words what a reason is.
func meaning(reason rig.Reason) string {
	return map[rig.Reason]string{
		rig.Assertion:           "a check did not hold",
		rig.Crash:               "a fault or a signal stopped it",
		rig.Timeout:             "it did not finish in time",
		rig.Reset:               "the board booted again in mid-test",
		rig.ExitStatus:          "the program exited with the wrong status",
		rig.Incomplete:          "the output stops before its end",
		rig.Mismatch:            "the output contradicts itself or what was expected",
		rig.Flaky:               "it both passed and failed",
		rig.Limit:               "a value is outside its limit",
		rig.NoCases:             "nothing was tested",
		rig.Build:               "it did not build",
		rig.Sanitizer:           "a sanitizer found an error",
		rig.Skipped:             "it skipped where skips are forbidden",
		rig.Declared:            "the test said so",
		rig.Quarantined:         "a quarantine list said so",
		rig.MissingPrerequisite: "a tool, a file or a permission is missing",
		rig.NoBoard:             "no working board fits",
		rig.NotReached:          "something stopped the suite before these",
		rig.Prepare:             "its files could not be read or set up",
		rig.Launch:              "the program could not be started",
		rig.Power:               "power could not be switched",
		rig.Flash:               "the image could not be flashed",
		rig.WrongFirmware:       "another image ran",
		rig.Console:             "the console was lost or garbled",
		rig.Capture:             "evidence could not be recorded",
		rig.Teardown:            "clean-up failed",
		rig.InputsChanged:       "the sources changed during the run",
		rig.Interrupted:         "the run did not finish",
		rig.Reported:            "a report states an error",
	}[reason]
}

// spaced writes a reason or a cause as words.
func spaced[T ~string](word T) string { return strings.ReplaceAll(string(word), "_", " ") }

func title(report *rig.Report) string {
	if len(report.Runs) == 1 {
		return cmp.Or(report.Runs[0].Name, report.Runs[0].ID)
	}
	return Count(len(report.Runs), "input") + " merged"
}

// verdictWord is the verdict in capitals. A pass that is no complete sweep says so.
func verdictWord(report *rig.Report) string {
	if report.Verdict == rig.Pass && len(caveatsOf(report)) > 0 {
		return "PARTIAL PASS"
	}
	return strings.ToUpper(string(report.Verdict))
}

// byline says when, and of what, the results are.
func byline(report *rig.Report, targets int) string {
	var when, took string
	if len(report.Runs) == 1 {
		when, took = moment(report.Runs[0].Started), span(report.Runs[0].Seconds)
	}
	revision := ""
	if revisions := revisionsOf(report); len(revisions) == 1 && revisions[0].name != "" {
		revision = "revision " + revisions[0].name
	}
	return joined(" · ", when, took, Count(targets, "target"), revision)
}

func span(seconds float64) string {
	if seconds <= 0 {
		return ""
	}
	return trace.Brief(time.Duration(seconds * float64(time.Second)))
}

// Tally is how many rows have one status.
type Tally struct {
	Status rig.Status
	Word   string
	Rows   int
}

// Tallies lists the counts that are not 0, the worst first.
func Tallies(s rig.Summary) []Tally {
	return slices.DeleteFunc([]Tally{
		{rig.Fail, "failed", s.Fail}, {rig.Error, "erred", s.Error}, {rig.Blocked, "blocked", s.Blocked},
		{rig.Pass, "passed", s.Pass}, {rig.Skip, "skipped", s.Skip},
	}, func(t Tally) bool { return t.Rows == 0 })
}

// headline says whose problem it is.
func headline(s rig.Summary, onOneBoard int) string {
	var parts []string
	if s.Fail > onOneBoard {
		parts = append(parts, Count(s.Fail-onOneBoard, "failure")+" in the code")
	}
	if onOneBoard > 0 {
		parts = append(parts, Count(onOneBoard, "failure")+" on one board only")
	}
	if s.Error > 0 {
		parts = append(parts, Count(s.Error, "fault")+" of the rig")
	}
	if s.Blocked > 0 {
		parts = append(parts, Count(s.Blocked, "case")+" could not run")
	}
	if len(parts) == 0 {
		parts = append(parts, Count(s.Pass, "case")+" passed")
		if s.Skip > 0 {
			parts = append(parts, Grouped(s.Skip)+" skipped")
		}
	}
	return strings.Join(parts, ", ")
}

// Count writes "1 case" or "2,000 cases".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Grouped(n) + " " + noun
}

// Grouped writes 1234567 as "1,234,567".
func Grouped[T int | uint64](n T) string {
	text := strconv.FormatUint(uint64(n), 10)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format("2006-01-02 15:04:05 MST")
}

// firstLine sums a detail up. A line that is only a place, as googletest writes it, gets the next too.
func firstLine(text string) string {
	first, rest, _ := strings.Cut(strings.TrimSpace(text), "\n")
	place := strings.TrimSuffix(strings.TrimSuffix(first, ": Failure"), ": Skipped")
	if file := strings.TrimRight(place, "0123456789"); file != place && strings.HasSuffix(file, ":") && !strings.Contains(file, " ") {
		next, _, _ := strings.Cut(strings.TrimSpace(rest), "\n")
		first = joined(": ", place, next)
	}
	return shortened(first, 300)
}

func shortened(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// joined joins the parts that are not empty.
func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// place says where a row ran, to follow its name.
func place(row *rig.Result) (text string) {
	if row.Target != "" {
		text = " on " + row.Target
	}
	if row.Attempt > 1 {
		text += ", attempt " + strconv.Itoa(row.Attempt)
	}
	return text
}

func nameOf(row *rig.Result) string { return cmp.Or(row.ID(), "the run") }

// shellLine writes a command so that a POSIX shell reads the same words back.
func shellLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-") != "" {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// runOf returns the run that a row came from, or an empty one.
func runOf(report *rig.Report, row *rig.Result) *rig.Run {
	for i := range report.Runs {
		if report.Runs[i].ID == row.Run {
			return &report.Runs[i]
		}
	}
	return &rig.Run{}
}

// rerunOn returns the command that runs a row's profile again on its board, to
// which a --case may be added. It is empty for what rig did not run.
func rerunOn(run *rig.Run, row *rig.Result) string {
	if row.Imported || len(run.Command) == 0 {
		return ""
	}
	words := run.Command
	if row.Kind == rig.Hardware && slices.ContainsFunc(run.Boards, func(b rig.Board) bool { return b.Name == row.Target }) {
		words = append(slices.Clip(words), "--board", row.Target)
	}
	return shellLine(words...)
}

// rerun returns the command that runs a row again, or "".
func rerun(report *rig.Report, row *rig.Result) string {
	command := rerunOn(runOf(report, row), row)
	if command != "" && row.Target != "" { // a fault of the whole run has no target, and is no case
		command += " --case " + shellLine(row.ID())
	}
	return command
}
