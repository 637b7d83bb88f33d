package judge

import (
	"fmt"
	"strconv"

	"hilrig/rig"
)

const (
	maxCases = 1_000_000
	// maxRowsAtLimit keeps a program that prints results without end from swelling every report.
	maxRowsAtLimit = 10_000
)

// entry is a case, or with no name a problem that belongs to no case.
type entry struct {
	name   string
	alias  string // a shorter name by which a catalog may know it
	reason rig.Reason
	detail string
	// seconds is the time of the slowest attempt.
	seconds float64
	line    int
	source  *stream // that line's, when it is not the judged stream
	*extras

	passes, failures, skipped int32 // attempts
	open                      bool  // an attempt has started and has no result
	lost                      bool  // the output moved on without an attempt's result
	hidden                    bool  // it is no row, as a parent test is not
	indexed                   bool  // it is in byName, so it may be read again
}

// extras is what few entries have.
type extras struct {
	skips, notes []string
	files        []string // evidence of its own
	fields       map[string]string
	measurements []rig.Measurement
	lostAt       string // the bytes that stood where a lost result belonged
}

func (e *entry) more() *extras {
	if e.extras == nil {
		e.extras = &extras{}
	}
	return e.extras
}

func (e *entry) note(text string) { e.more().notes = append(e.more().notes, text) }

func (e *entry) setField(key, value string) {
	const maxFields = 100
	x := e.more()
	if x.fields == nil {
		x.fields = map[string]string{}
	}
	if _, ok := x.fields[key]; ok || len(x.fields) < maxFields {
		x.fields[clip(key, maxQuote)] = clip(value, maxDetail)
	}
}

func (e *entry) bad() bool { return e.reason != "" && e.reason.Status().Bad() }

// plain reports whether it is a pass that nothing more can be said of.
func (e *entry) plain() bool {
	return e.reason == "" && e.extras == nil && !e.open && !e.lost && !e.hidden && !e.indexed
}

func problem(reason rig.Reason, format string, args ...any) *entry {
	return &entry{reason: reason, detail: fmt.Sprintf(format, args...)}
}

// book is what a format has read so far.
type book struct {
	cases    []*entry
	byName   map[string]*entry // of the cases made by named
	spare    []entry
	running  *entry
	failures int // results that were neither a pass nor a skip
	problems []*entry
	loose    entry // holds the skip markers and records of no case

	counting bool // a plain pass gives its entry to the next case
	counted  int  // passes that have done so

	line     int    // being read
	finished bool   // the final line has arrived, and no case has started since
	stop     *entry // why nothing more is read

	console      bool   // lines can be damaged on their way
	damaged      []byte // the last line that looked like a damaged result
	damagedFinal *entry
	noise        []byte // the last line that is not text, unless one of the format's came after it
}

// add makes a case, even if there is one of that name. With no name it is
// named by its position.
func (b *book) add(name string) *entry {
	if b.size() >= maxCases {
		b.abort(rig.Limit, "the output holds more cases than the limit of %d", maxCases)
		return &entry{}
	}
	if name == "" {
		name = "#" + strconv.Itoa(b.size()+1)
	}
	// The first of a series stays, so that the verdict still follows from the rows.
	if n := len(b.cases); b.counting && n > 1 && b.cases[n-1].plain() && b.cases[n-2].plain() {
		e := b.cases[n-1]
		*e = entry{name: name, line: b.line}
		b.counted++
		return e
	}
	if len(b.spare) == 0 {
		b.spare = make([]entry, min(len(b.cases)+1, 1024))
	}
	e := &b.spare[0]
	b.spare = b.spare[1:]
	e.name, e.line = name, b.line
	b.cases = append(b.cases, e)
	return e
}

func (b *book) size() int { return len(b.cases) + b.counted }

// named returns the one case of that name, for formats that repeat cases.
func (b *book) named(name []byte) *entry {
	e := b.byName[string(name)]
	if e == nil {
		if b.byName == nil {
			b.byName = map[string]*entry{}
		}
		e = b.add(string(name))
		b.byName[e.name], e.indexed = e, true
	}
	return e
}

func (b *book) start(e *entry) {
	e.open, b.running, b.finished, b.damagedFinal = true, e, false, nil
	b.pointHere()
}

// pointHere makes this line the one that the running case's row points to, unless an earlier attempt failed.
func (b *book) pointHere() {
	if e := b.running; e != nil && e.failures == 0 {
		e.line = b.line
	}
}

// finish records one attempt. A pass never replaces a failure: the two together are flaky.
func (b *book) finish(e *entry, reason rig.Reason, detail string) {
	e.open = false
	if b.running == e {
		b.running = nil
	}
	switch {
	case reason == "":
		if e.passes++; e.failures == 0 {
			e.reason, e.detail = "", ""
		}
	case reason.Status() == rig.Skip:
		if e.skipped++; e.passes+e.failures == 0 {
			e.reason, e.detail = reason, detail
		}
	default:
		b.failures++
		if e.failures++; e.failures == 1 || reason != rig.Assertion {
			e.reason, e.detail = reason, clip(detail, maxDetail)
		}
	}
}

// report adds a case that had no start line. The skip markers printed since
// the last such case are its own.
func (b *book) report(name []byte, reason rig.Reason, detail string) *entry {
	e := b.add(string(name))
	b.finish(e, reason, detail)
	b.finished, b.damagedFinal = false, nil
	if x := b.loose.extras; x != nil && x.skips != nil {
		e.more().skips, x.skips = x.skips, nil
	}
	return e
}

// unnamed adds n cases that only a tally tells of.
func (b *book) unnamed(prefix string, n int, reason rig.Reason) {
	for ; n > 0 && b.stop == nil; n-- {
		e := b.add("")
		e.name = prefix + e.name
		b.finish(e, reason, "")
	}
}

// lose records that the output has moved on from the running case, whose
// result should have been the line last.
func (b *book) lose(last []byte) {
	if e := b.running; e != nil {
		e.open, e.lost, b.running = false, true, nil
		e.more().lostAt = quote(last)
	}
}

// complain records a problem that belongs to no case.
func (b *book) complain(reason rig.Reason, format string, args ...any) {
	const maxProblems = 1000
	b.failures++
	if len(b.problems) < maxProblems {
		p := problem(reason, format, args...)
		p.line = b.line
		b.problems = append(b.problems, p)
	}
}

// disagree records a tally that the result lines do not bear out. If lines are
// short and the console is known to have damaged one, the console is at fault.
func (b *book) disagree(short bool, format string, args ...any) {
	if short && b.damaged != nil {
		b.complain(rig.Console, "a result line is damaged: %s; %s", quote(b.damaged), fmt.Sprintf(format, args...))
		return
	}
	b.complain(rig.Mismatch, format, args...)
}

func (b *book) damageFinal(l *line) {
	b.damagedFinal = problem(rig.Console, "the final line is damaged: %s", quote(l.text))
	b.damagedFinal.line = l.number
}

// abort ends the reading.
func (b *book) abort(reason rig.Reason, format string, args ...any) {
	if b.stop == nil {
		b.stop = problem(reason, format, args...)
		b.stop.line = b.line
	}
}

// owner returns the entry that a line of the test's own belongs to.
func (b *book) owner() *entry {
	if b.running != nil {
		return b.running
	}
	return &b.loose
}

func (b *book) noteSkip(text []byte) {
	x := b.owner().more()
	x.skips = addSkip(x.skips, text)
}
