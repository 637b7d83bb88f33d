package judge

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/orisano/gosax"

	"hilrig/rig"
)

// junit reads JUnit XML, in the dialects that common tools write.
type junit struct {
	*book
	open []element
	text excerpt // of the open result element
	bad  int     // cases and problems so far that explain a header's failures
}

// element is an XML element that has not ended.
type element struct {
	tag    []byte
	owner  *entry // the innermost test case
	isCase bool
	// Of a suite: its name, the failures that it claims, and junit.bad at its start.
	suite          string
	claims, before int
	// Of a result, such as <failure>, or anything inside one.
	reason   rig.Reason
	isResult bool
	isOutput bool
}

func readJUnit(b *book, r io.Reader) {
	b.line = 1
	decoded, err := toUTF8(r)
	if err != nil {
		b.abort(rig.Mismatch, "read the XML: %v", err)
		return
	}
	in := &tokenReader{Reader: decoded}
	events, x := gosax.NewReaderSize(in, 64<<10), junit{book: b}
	for b.stop == nil {
		event, err := events.Event()
		switch in.sinceToken = 0; {
		case errors.Is(err, errLongToken):
			b.abort(rig.Limit, "line %d of the XML: %v", b.line, err)
		case errors.Is(err, io.EOF):
			b.finished = false
			return
		case err != nil:
			x.malformed(err.Error())
		case event.Type() == gosax.EventEOF:
			return
		case event.Type() == gosax.EventStart:
			x.startElement(event.Bytes)
		case event.Type() == gosax.EventEnd:
			tag, _ := gosax.Name(event.Bytes)
			x.endElement(tag)
		case event.Type() == gosax.EventText:
			x.characters(event.Bytes, false)
		case event.Type() == gosax.EventCData:
			x.characters(bytes.TrimSuffix(bytes.TrimPrefix(event.Bytes, []byte("<![CDATA[")), []byte("]]>")), true)
		}
		b.line += bytes.Count(event.Bytes, []byte("\n"))
	}
}

func (x *junit) malformed(why string) {
	x.abort(rig.Mismatch, "line %d of the XML is not well formed: %s", x.line, why)
}

func (x *junit) startElement(raw []byte) {
	tag, attributes := gosax.Name(raw)
	local := tag[bytes.IndexByte(tag, ':')+1:]
	isSuite := string(local) == "testsuite" || string(local) == "testsuites"
	depth := len(x.open)
	switch {
	case depth == 0 && !isSuite && x.console: // a log's <inf>
		return
	case depth == 0 && !isSuite:
		x.abort(rig.Mismatch, "this is not JUnit XML: it has <%s> where <testsuites> or <testsuite> belongs", head(tag))
		return
	case depth >= maxDepth:
		x.abort(rig.Limit, "the XML is nested deeper than the limit of %d", maxDepth)
		return
	case depth == cap(x.open):
		x.open = append(x.open, element{})
	}
	x.open, x.finished = x.open[:depth+1], false
	e := &x.open[depth]
	*e = element{tag: append(e.tag[:0], tag...)}
	if depth > 0 {
		e.owner, e.reason = x.open[depth-1].owner, x.open[depth-1].reason
	}
	switch string(local) {
	case "testsuite", "testsuites":
		failures, _, _ := number(attribute(attributes, "failures"))
		erred, _, _ := number(attribute(attributes, "errors"))
		e.suite, e.claims, e.before = string(head(attribute(attributes, "name"))), failures+erred, x.bad
	case "testcase":
		e.owner, e.isCase, e.reason = x.testCase(attributes), true, ""
	case "failure":
		x.startResult(e, attributes, rig.Assertion)
	case "error":
		x.startResult(e, attributes, rig.Reported)
	case "skipped":
		x.startResult(e, attributes, rig.Declared)
	case "flakyFailure", "flakyError", "rerunFailure", "rerunError":
		x.startResult(e, attributes, rig.Flaky)
	case "system-out", "system-err":
		e.isOutput, e.reason = e.reason == "", ""
	case "property":
		if e.owner != nil {
			e.owner.setField(string(attribute(attributes, "name")), string(attribute(attributes, "value")))
		}
	}
	if hasSuffix(raw, "/>") {
		x.endElement(tag)
	}
}

func (x *junit) testCase(attributes []byte) *entry {
	var name, class, took []byte
	var reason rig.Reason
	wellFormed := eachAttribute(attributes, func(key, value []byte) {
		switch string(key) {
		case "name":
			name = xmlText(value)
		case "classname":
			class = xmlText(value)
		case "time":
			took = value
		case "status", "result":
			switch strings.ToLower(string(value)) {
			case "notrun", "disabled", "skipped", "skip", "suppressed", "ignored":
				reason = worse(reason, rig.Declared)
			case "fail", "failed", "failure":
				reason = rig.Assertion
			case "error", "errored":
				reason = worse(reason, rig.Reported)
			}
		}
	})
	if !wellFormed {
		x.malformed("a <testcase> has a bad attribute")
	}
	var e *entry
	if len(class) == 0 || len(name) == 0 || bytes.HasPrefix(name, class) && (len(name) == len(class) || name[len(class)] == '.') {
		e = x.add(string(name))
	} else {
		e = x.add(string(class) + "." + string(name))
		e.alias = e.name[min(len(class)+1, len(e.name)):]
	}
	if bytes.IndexByte(took, ',') >= 0 { // 2,503.1 or 0,25
		point := []byte(".")
		if bytes.Contains(took, point) {
			point = nil
		}
		took = bytes.ReplaceAll(took, []byte(","), point)
	}
	e.reason, e.seconds, e.open = reason, duration(took), true
	return e
}

// worse picks between two results of one case. A final failure outranks the
// attempts before it, and of equals the first stays.
func worse(first, second rig.Reason) rig.Reason {
	weight := func(r rig.Reason) int {
		switch r {
		case "":
			return 0
		case rig.Flaky:
			return rig.Pass.Rank()
		}
		return r.Status().Rank()
	}
	if weight(second) > weight(first) {
		return second
	}
	return first
}

func (x *junit) startResult(e *element, attributes []byte, reason rig.Reason) {
	// rig's own files give the reason as the type.
	kind := string(attribute(attributes, "type"))
	if own, ok := ownReason(kind, reason.Status()); ok && reason != rig.Flaky {
		reason = own
	} else if own, ok := ownReason(kind, rig.Blocked); ok && reason == rig.Reported {
		reason = own
	}
	e.reason, e.isResult = reason, true
	x.text.reset()
	if message := bytes.TrimSpace(attribute(attributes, "message")); len(message) > 0 {
		x.text.add(message)
	}
}

func (x *junit) characters(text []byte, literal bool) {
	if len(x.open) == 0 {
		return
	}
	e := &x.open[len(x.open)-1]
	if e.reason == "" && !e.isOutput {
		return
	}
	if !e.isOutput {
		text = text[:min(len(text), 4*maxDetail)]
	}
	if !literal {
		text = xmlText(text)
	}
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return
	}
	if !e.isOutput {
		if bytes.Contains(text, x.text) { // the body repeats the message
			x.text.reset()
		}
		x.text.add(text)
		return
	}
	x.running = e.owner
	for line := range bytes.Lines(text) {
		if marksSkip(line) {
			x.noteSkip(line)
		}
	}
	x.running = nil
	if c := e.owner; c != nil && c.bad() && c.detail == "" { // as ctest leaves it
		c.detail = string(text[max(0, len(text)-maxQuote):])
	}
}

func (x *junit) endElement(tag []byte) {
	depth := len(x.open) - 1
	if depth < 0 || !bytes.Equal(x.open[depth].tag, tag) {
		x.malformed("</" + string(head(tag)) + "> closes nothing that is open")
		return
	}
	e := &x.open[depth]
	x.open, x.finished = x.open[:depth], depth == 0
	switch c := e.owner; {
	case e.isCase:
		if c.open = false; c.bad() {
			x.bad++
			x.failures++
		}
	case e.isResult && c != nil:
		if reason := worse(c.reason, e.reason); reason != c.reason || c.detail == "" && reason.Status() == e.reason.Status() {
			c.reason, c.detail = e.reason, x.text.take()
			if reason == rig.Assertion && e.reason == rig.Flaky {
				c.reason = reason
			}
		}
	case e.isResult && e.reason.Status().Bad():
		x.bad++
		x.complain(e.reason, "%s", joinLines("a suite reports <"+string(tag)+"> outside any case", x.text.take()))
	case e.claims > 0 && x.bad == e.before:
		x.bad++
		x.complain(rig.Mismatch, "the header of suite %q counts %d failed, but none of its cases did", e.suite, e.claims)
	}
}
