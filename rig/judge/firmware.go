package judge

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"hilrig/rig"
)

const bootBanner = "*** Booting "

// firmware watches a Zephyr-style console for fatal errors and resets.
type firmware struct {
	fault *entry // the crash or reset that ended the job
	// during is the case that was running when fault came to light.
	during *entry
	dump   dump

	banners    []string // since the bootloader last handed over
	handedOver bool     // a bootloader has done so
	restarted  bool     // by the rig, so a banner is due
	answered   bool     // a step's line, before any banner
	progressed bool     // the tests have begun since the last boot
	mayReset   bool     // the firmware has announced a reset
	gaveUp     int      // the line at which it reported failure, outside ztest
}

// dump is a fatal-error report that the test has not declared so far.
type dump struct {
	line int // where it began, or 0
	// fatal is true after the kernel's own marker. Before that the fault may
	// be one that the kernel recovers from.
	fatal       bool
	kind, cause string
	causeIsNext bool
	others      int // lines in a row that are no part of a dump
	pc, lr      uint64
	hasPC       bool
}

func (f *firmware) dumping() bool { return f.dump.line != 0 }

// watchFirmware reports whether the line is still to be judged.
func (j *Judge) watchFirmware(l *line) bool {
	f, c := j.firmware, &j.criteria
	switch {
	case l.has(bootBanner): // see boot
	case l.has("Jumping to the first image"): // an older MCUboot prints Zephyr's banner too
		f.banners, f.handedOver = nil, true
	case l.has("Reset board #"):
		f.mayReset = true
	case l.has("Halting system") && hasSuffix(l.text, "Halting system"):
		f.begin(l)
		if !c.IgnoreFaults || !c.ExpectReset && !j.format.whole && !j.book.finished {
			f.crash()
		}
	case l.has("Fatal error was unexpected"), l.has("Assert failed was unexpected"):
		f.begin(l)
		f.crash()
	case l.has("Caught system error"), l.has("Caught assert failed"):
		f.dump.line, f.dump.fatal = 0, false // the rest is kept in case the hook finds it unexpected
	case c.Format != "ztest" && l.has(ztestFailed) && string(l.bare()) == ztestFailed:
		f.gaveUp = l.number
	default:
		f.read(l, c.IgnoreFaults)
	}
	return f.fault == nil
}

func (f *firmware) begin(l *line) { f.dump.line = cmp.Or(f.dump.line, l.number) }

// read follows a dump from its first line.
func (f *firmware) read(l *line, ignoreFaults bool) {
	d := &f.dump
	marker, isFatal := l.after("ZEPHYR FATAL ERROR")
	isHeader, isAssertion := l.has(" FAULT *****"), l.has("ASSERTION FAIL")
	starts := isFatal || isHeader || isAssertion || l.has("mcause: ") || l.has("r14/lr: ")
	if !starts && !f.dumping() {
		return
	}
	if d.fatal && (isFatal || isHeader || isAssertion) && !ignoreFaults {
		f.crash() // a second fault, and the first was never declared
		return
	}
	if !f.dumping() || d.fatal && starts && ignoreFaults {
		*d = dump{line: l.number}
	}
	text := bytes.TrimSpace(l.bare())
	causeIsNext := d.causeIsNext
	d.causeIsNext = isHeader || isAssertion
	switch {
	case isFatal:
		_, reason, _ := cut(marker, ": ")
		reason, _, _ = cut(reason, " on CPU")
		if d.fatal = true; d.kind == "" || string(reason) == "Stack overflow" {
			d.kind = strings.Replace(strings.ToLower(string(head(reason))), "cpu", "CPU", 1)
		}
	case isHeader:
		d.kind = strings.Replace(strings.ToLower(strings.Trim(string(head(text)), "* ")), "mpu", "MPU", 1)
	case isAssertion:
		d.kind, d.cause = "failed kernel assertion", withoutDots(head(text))
	case l.has("mcause: "):
		_, cause, _ := cut(head(text), ", ")
		d.cause = cmp.Or(d.cause, string(cause))
	case causeIsNext && !hasAddress(text):
		d.cause = joinLines(d.cause, string(head(text)))
	}
	d.readRegisters(l)
	if d.others++; starts || hasAddress(text) || l.has("#CD:") {
		d.others = 0
	}
	switch {
	case !d.fatal && d.others > 4, ignoreFaults && d.others > 4:
		*d = dump{}
	case d.others > 50:
		f.crash()
	}
}

func (d *dump) readRegisters(l *line) {
	register := func(names ...string) (uint64, bool) {
		for _, name := range names {
			if rest, ok := l.after(name); ok {
				digits, _, _ := cut(bytes.TrimSpace(rest), " ")
				value, err := strconv.ParseUint(strings.TrimPrefix(string(digits), "0x"), 16, 64)
				return value, err == nil
			}
		}
		return 0, false
	}
	// A call trace has return addresses too. It follows the marker, or on RISC-V numbers its lines.
	if text := bytes.TrimSpace(l.bare()); d.fatal || len(text) > 0 && isDigit(text[0]) && l.has("p: ") {
		return
	}
	if pc, ok := register("(r15/pc):", "mepc:"); ok {
		d.pc, d.hasPC = pc, true
	}
	if lr, ok := register("r14/lr:", " ra:"); ok {
		d.lr = lr
	}
}

// hasAddress reports whether text holds eight hexadecimal digits in a row.
func hasAddress(text []byte) bool {
	run := 0
	for _, b := range text {
		if run++; !isDigit(b) && (b|0x20 < 'a' || b|0x20 > 'f') {
			run = 0
		} else if run == 8 {
			return true
		}
	}
	return false
}

// withoutDots drops the "../" that Zephyr's build puts before source paths.
func withoutDots(text []byte) string { return strings.ReplaceAll(string(text), "../", "") }

func (f *firmware) crash() {
	d := &f.dump
	f.fault = &entry{reason: rig.Crash, detail: joinLines(cmp.Or(d.kind, "fatal error"), d.cause), line: d.line}
}

// progress notes a line of the test format, read while running was the open case.
func (f *firmware) progress(running *entry, ignoreFaults bool) {
	f.progressed = true
	if f.dump.fatal && !ignoreFaults {
		f.crash()
		f.during = running
	} else if f.dumping() {
		f.dump = dump{}
	}
}

// boot handles a banner. A bootloader and its application each print one.
func (j *Judge) boot(l *line) {
	f := j.firmware
	rest, _ := l.after(bootBanner)
	banner := string(head(rest))
	switch {
	case f.dumping() && !j.criteria.IgnoreFaults:
		f.crash()
	case f.progressed, f.answered && (!f.restarted || !l.logged), slices.Contains(f.banners, banner), len(f.banners) > 8:
		j.reset(l)
	// What matched before the first banner was another boot's, unless a shell put off logging that banner.
	case j.format.whole && f.banners == nil && !f.handedOver && !l.logged && j.satisfied():
		j.reset(l)
	}
	f.banners, f.answered = append(f.banners, banner), false
}

// reset handles a second boot.
func (j *Judge) reset(l *line) {
	f := j.firmware
	if !j.criteria.ExpectReset && !f.mayReset {
		f.fault = &entry{reason: rig.Reset, detail: "the firmware booted again unexpectedly", line: l.number}
		return
	}
	f.banners, f.progressed, f.mayReset, f.dump = nil, false, false, dump{}
	if j.parser != nil && !j.format.whole && !j.criteria.Report {
		if j.book.finished {
			j.parser.end(&rig.Job{})
		}
		j.parser, j.book.running = j.format.parser(j), nil
	}
}

// FaultAddresses returns the program counter and the return address from a
// Cortex-M or RISC-V dump that the test did not declare.
func (j *Judge) FaultAddresses() (pc, lr uint64, ok bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f := j.firmware
	if f == nil || !f.dumping() || j.criteria.IgnoreFaults && f.fault == nil {
		return 0, 0, false
	}
	return f.dump.pc, f.dump.lr, f.dump.hasPC
}
