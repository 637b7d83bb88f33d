package report

import (
	"encoding/csv"
	"encoding/xml"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
	"hilrig/fixtures/browser"
	"hilrig/fixtures/frames"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

var screenshots = flag.String("screenshots", "", "save pictures of the pages in this folder")

const ms = time.Millisecond

// recorded adds four seconds of a bench's evidence: every kind of lane, and a stream that loses 10 of 100 packets.
func recorded(t *testing.T, console []string) func(*evidence.Folder) {
	return func(f *evidence.Folder) {
		at := epoch.Add
		observed := func(action, summary, state string, when time.Duration, series ...rig.Sample) rig.Event {
			return rig.Event{Time: at(when + 200*ms), Type: rig.Observed, Observation: &rig.Observation{
				Action: action, Device: "dk2", Started: at(when), Seconds: 0.2, Summary: summary, Values: map[string]string{"state": state}, Series: series}}
		}
		var current []rig.Sample
		for i := range 60 {
			mean := 0.004 + 0.008*float64(i/10%2)
			current = append(current, rig.Sample{Time: at(time.Second + time.Duration(i)*40*ms), Min: mean * 0.8, Mean: mean, Max: mean * 1.2})
		}
		for _, event := range []rig.Event{
			{Time: at(0), Type: rig.JobStarted, JobID: "dk1"}, {Time: at(0), Type: rig.JobStarted, JobID: "dk2"},
			observed("power", "power cycle", "on", 0), observed("flash", "flash zephyr.hex", "", 300*ms), observed("line", "line reset pulse", "off", 600*ms),
			observed("measure", "current recorded", "", time.Second, current...),
			{Time: at(2 * time.Second), Type: rig.JobFinished, JobID: "dk1"}, {Time: at(3500 * ms), Type: rig.JobFinished, JobID: "dk2"},
			observed("power", "power off", "off", 3600*ms), {Time: at(4 * time.Second), Type: rig.RunFinished},
		} {
			must(t, f.Append(&event))
		}
		trace := frames.Ethernet("dut0")
		trace.Interfaces = append(trace.Interfaces, pcap.Interface{Name: "dk2 console", LinkType: pcap.LinkText}, pcap.Interface{Name: "sniffer", LinkType: pcap.LinkWPANNoFCS})
		trace.Add(0, 900*ms, frames.Report("192.0.2.2", packet.ToExclude, "239.1.1.1"))
		trace.Add(0, 900*ms, frames.Report("192.0.2.2", packet.ToExclude, "224.0.0.251"))
		for i := range 100 {
			if i/10 != 6 {
				trace.Add(0, time.Second+time.Duration(i)*20*ms, frames.UDP("192.0.2.1", "239.1.1.1:5000", frames.RTP(1, uint16(i), uint32(i)*1800, 20)))
			}
		}
		for i, line := range console {
			trace.Add(1, time.Second+time.Duration(i)*50*ms, pcap.AppendText(nil, []byte(line)))
		}
		trace.Add(2, 1500*ms, []byte{0x02, 0x00, 0x2a}) // an acknowledgement
		must(t, os.WriteFile(f.Path(evidence.TraceFile), trace.Bytes(), 0o600))
		must(t, os.WriteFile(f.Path("console.log"), []byte(strings.Join(console, "\r\n")), 0o600))
	}
}

// nightly is a run with a failure on one board, one on all, a fault of the rig and a skip.
func nightly(t *testing.T) string {
	rows := rowsOf("net/igmp.join qemu", "net/igmp.join dk1", "net/igmp.join dk2 assertion", "net/igmp.leave dk1 crash", "net/igmp.leave dk2 crash",
		"net/mld.join qemu declared", "net/mld.join dk1", "radio dk3 flash")
	for i := range 30 {
		rows = append(rows, rowsOf(fmt.Sprintf("unit/parse.case_%02d host", i))...)
	}
	var console []string
	for i := range 40 {
		console = append(console, fmt.Sprint("log line ", i+1))
	}
	console[19] = "\x1b[31mAssertion failed: no report\x1b[0m"
	for i := range rows {
		rows[i].Job = rows[i].Target
		rows[i].Detail = map[rig.Reason]string{rig.Assertion: "no report", rig.Crash: "bus fault in leave_group", rig.Flash: "no probe", rig.Declared: "no IPv6"}[rows[i].Reason]
	}
	rows[2].Evidence, rows[2].Line = []string{"console.log"}, 20
	run := wholeRun("nightly")
	run.Boards = []rig.Board{{Name: "dk2", Platform: "nrf52840dk", Kind: rig.Hardware, Identity: "683123456"}}
	return filepath.Join(sealed(t, run, rows, recorded(t, console)), HTMLFile)
}

// shows requires each text in what a selector matches.
func shows(t *testing.T, p *browser.Page, selector string, texts ...string) {
	t.Helper()
	got := p.Text(selector)
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%s shows %q, without %q", selector, got, text)
		}
	}
}

func TestThePageInABrowser(t *testing.T) {
	address := nightly(t)
	p := browser.Open(t, address)
	if *screenshots != "" {
		p.Screenshot(filepath.Join(*screenshots, "light.png"))
		p.Dark(true)
		p.Screenshot(filepath.Join(*screenshots, "dark.png"))
		p.Dark(false)
	}
	for _, check := range []func(*testing.T, *browser.Page){leadsWithTheCauses, filters, worksByKeyboard, zooms, changesTheme} {
		p.Go(address)
		check(t, p)
		if requests := p.Requests(); len(requests) != 1 {
			t.Errorf("the page asked for %q", requests)
		}
	}
}

func leadsWithTheCauses(t *testing.T, p *browser.Page) {
	shows(t, p, "header", "FAIL", "2 failures in the code, 1 failure on one board only, 1 fault of the rig", commit[:12])
	if got := p.Texts("main h2:not(#case-name)"); !slices.Equal(got, []string{"Failures", "Rig faults", "Across targets", "Cases", "Timeline", "Multicast", "Skips", "Provenance"}) {
		t.Errorf("the sections are %q", got)
	}
	if got := p.Texts("#failures summary"); len(got) != 2 || !strings.Contains(got[0], "igmp.leave on dk1 and 1 more") || !strings.Contains(got[1], "this board only") {
		t.Errorf("the causes are %q", got)
	}
	if got := p.Text("#failures .log mark"); got != "Assertion failed: no report" {
		t.Errorf("the failing line is %q", got)
	}
	shows(t, p, "#failures .rerun code", "rig run nightly.yaml --board dk2 --case net/igmp.join")
	shows(t, p, "#faults", "radio on dk3", "no probe")
	shows(t, p, "#skips", "no IPv6")
	shows(t, p, "#provenance", commit, "683123456")
	shows(t, p, "#multicast", "239.1.1.1:5000", "10 lost (10%)", "192.0.2.2 in 239.1.1.1", "Not drawn: 1 membership")
	if p.Count("svg.loss .bar.fail") == 0 || p.Count("svg.membership .bar") != 1 {
		t.Error("the loss or the membership is not drawn")
	}
}

func filters(t *testing.T, p *browser.Page) {
	lists := func(want string) {
		t.Helper()
		if got := strings.Join(p.Texts("#grid tbody th"), " "); got != want {
			t.Errorf("the matrix lists %q, want %q", got, want)
		}
	}
	if got := p.Texts("#grid tbody tr:first-child td"); !slices.Equal(got, []string{"", "✓ pass", "✓ pass", "✕ assertion", ""}) {
		t.Errorf("the first line is %q", got)
	}
	shows(t, p, "#shown", "1 to 25 of 34")
	p.Click("#next")
	shows(t, p, "#shown", "26 to 34 of 34")
	p.Click(".chip.fail")
	lists("net/igmp.join net/igmp.leave")
	p.Click(".chip.error")
	lists("net/igmp.join net/igmp.leave radio")
	p.Type("#target", "dk1")
	lists("net/igmp.leave")
	p.Click(".chip.fail")
	lists("")
	shows(t, p, "#shown", "No case matches")
	p.Click(".chip.error")
	p.Type("#finding", "Skipped")
	lists("net/mld.join")
}

func worksByKeyboard(t *testing.T, p *browser.Page) {
	p.Press("/" + browser.Backspace + "NO report") // unlike a keyboard, Press types a key that the page has taken
	shows(t, p, "#shown", "1 to 1 of 1")
	p.Type(`#grid [tabindex="0"]`, browser.Right+browser.Right+"\r")
	shows(t, p, "dialog[open]", "net/igmp.join on dk2", "log line 19", "Assertion failed: no report", "--board dk2 --case net/igmp.join")
	p.Press(browser.Escape)
	p.Until(`!document.querySelector("dialog").open && document.activeElement.textContent === "✕ assertion"`)
}

func zooms(t *testing.T, p *browser.Page) {
	for _, kind := range laneKinds {
		if p.Count(fmt.Sprintf(`#lanes [data-kind=%s] :is(rect, .curve:not([d=""]))`, kind)) == 0 {
			t.Errorf("no %s lane is drawn", kind)
		}
	}
	window := func() (from, to float64) {
		_, err := fmt.Sscanf(p.Text("#window"), "%f s to %f s", &from, &to)
		must(t, err)
		return from, to
	}
	spans := func(what string, wantFrom, wantTo float64) {
		t.Helper()
		if from, to := window(); from < wantFrom-0.06 || from > wantFrom+0.06 || to < wantTo-0.06 || to > wantTo+0.06 {
			t.Errorf("%s shows %g to %g s, want %g to %g", what, from, to, wantFrom, wantTo)
		}
	}
	spans("the start", 0, 4)
	p.Click("#zoom-in")
	spans("zooming in on the first problem", 1, 3)
	p.Type("#lanes", browser.Right)
	spans("panning", 1.4, 3.4)
	p.Press("0")
	var job struct{ Left, Right, Top float64 }
	p.Eval(`document.querySelector("#lanes").scrollIntoView(), document.querySelector("#lanes .span.fail").getBoundingClientRect().toJSON()`, &job)
	p.Drag((job.Left+job.Right)/2, job.Top, job.Right, job.Top)
	spans("dragging over the second half of a job", 1, 2)
	p.Click(`#failures [data-job="dk2"] .rerun button:last-child`)
	shows(t, p, "#moments mark", "3.5000 s", "✕ dk2")
	p.Press("n")
	shows(t, p, "#moments mark", "power off")
}

func changesTheme(t *testing.T, p *browser.Page) {
	ground := func() (colour string) {
		p.Eval(`getComputedStyle(document.body).backgroundColor`, &colour)
		return colour
	}
	light := ground()
	p.Dark(true)
	dark := ground()
	if p.Click("#theme"); dark == light || ground() != light {
		t.Errorf("light is %s and dark is %s; the button gave %s", light, dark, ground())
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const (
		markup  = `</script></pre></title><!--<img src="x.png"><i id="planted" a='%s'>&amp;`
		formula = "=SUM(1,2)"
	)
	text := formula + markup + "`[link](x)`"
	run := wholeRun(text)
	run.NotCovered, run.Tools = map[string][]string{text: {text}}, map[string]string{text: text}
	row := rig.Result{Attempt: 1, Suite: text, Case: "+" + text, Target: "@" + text, Kind: rig.Hardware, Job: "dk2", Status: rig.Fail, Reason: rig.Assertion,
		Detail: text + "\n\x00\xff" + text, Notes: []string{text}, Skips: []string{text}, Evidence: []string{"console.log", "javascript:" + markup}, Line: 1,
		Fields: map[string]string{text: text}, Measurements: []rig.Measurement{{Name: text, Unit: text}}}
	dir := sealed(t, run, []rig.Result{row}, recorded(t, []string{text}))

	p := browser.Open(t, filepath.Join(dir, HTMLFile))
	for _, selector := range []string{"title", "h1", "#failures summary", "#failures mark", "#grid tbody th", "#grid thead", "#moments", "#notes", "#provenance"} {
		shows(t, p, selector, text)
	}
	p.Click("#grid button")
	for _, selector := range []string{"dialog h2", "dialog pre", "dialog mark"} {
		shows(t, p, selector, text)
	}
	if p.Count(`img, i, a:not([href^="./"], [href^="#"])`) > 0 || len(p.Requests()) != 1 {
		t.Errorf("text became markup; the page asked for %q", p.Requests())
	}
	if commands := p.Texts(".rerun code"); len(commands) != 2 || commands[0] != commands[1] || commands[0] != "rig run nightly.yaml --case "+shellLine(row.ID()) {
		t.Errorf("the commands are %q", commands)
	}

	records, err := csv.NewReader(strings.NewReader(contentOf(t, dir, CSVFile))).ReadAll()
	must(t, err)
	if slices.ContainsFunc(records[1], func(cell string) bool { return strings.IndexAny(cell, "=+-@") == 0 }) || records[1][0] != "'"+text {
		t.Errorf("the CSV has %q", records[1])
	}
	var junit struct {
		Case struct {
			Name string `xml:"name,attr"`
		} `xml:"testsuite>testcase"`
	}
	if must(t, xml.Unmarshal([]byte(contentOf(t, dir, JUnitFile)), &junit)); junit.Case.Name != row.Case {
		t.Errorf("JUnit names it %q", junit.Case.Name)
	}
	// Outside code spans, nothing of the text may be left.
	for i, part := range strings.Split(contentOf(t, dir, MarkdownFile), "``") {
		if i%2 == 0 && strings.ContainsAny(part, "<[`=") {
			t.Errorf("the Markdown has %q outside a code span", part)
		}
	}
}
