package judge

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"hilrig/rig"
)

const (
	maxSkips        = 100    // markers kept for one case
	maxMeasurements = 10_000 // kept for one case
)

// marksSkip reports whether the line says that something was skipped.
func (l *line) marksSkip() bool { return (l.may("k") || l.may("K")) && marksSkip(l.text) }

func marksSkip(text []byte) bool {
	for i := 1; i+2 < len(text); i++ {
		if text[i]|0x20 != 'k' || !bytes.EqualFold(text[i-1:i+3], []byte("skip")) {
			continue
		}
		before, word := text[:i-1], text[i-1:i+3]
		if i+6 <= len(text) && bytes.EqualFold(text[i+3:i+6], []byte("ped")) {
			word = text[i-1 : i+6]
		}
		after := text[len(before)+len(word):]
		alone := (len(before) == 0 || !isWordByte(before[len(before)-1])) && (len(after) == 0 || !isWordByte(after[0]))
		switch {
		case alone && (string(word) == "SKIP" || string(word) == "SKIPPED"),
			hasSuffix(before, "[") && hasPrefix(after, "]"),
			hasPrefix(after, ":") && len(before) < maxQuote && len(bytes.TrimSpace(withoutPrefixes(before))) == 0:
			return true
		}
	}
	return false
}

func addSkip(skips []string, text []byte) []string {
	if len(skips) >= maxSkips {
		return skips
	}
	marker := clip(string(bytes.TrimSpace(text)), maxQuote)
	if slices.Contains(skips, marker) {
		return skips
	}
	return append(skips, marker)
}

// finding is a stream's first sanitizer report.
type finding struct {
	entry
	during *entry // the case that was running, if the stream says
	// summarised is true once detail names the place.
	summarised bool
	// fatal is true if the report is of a kind that ends the program at once.
	fatal bool
}

// watchSanitizer looks for the reports of ASan, LSan, MSan, TSan and UBSan.
func (s *stream) watchSanitizer(l *line, running *entry) {
	undefined := l.has(": runtime error: ") && !l.has("panic: ")
	if !undefined && !l.has("Sanitizer: ") {
		return
	}
	summary, isSummary := l.after("SUMMARY: ")
	if !undefined && !isSummary && !l.has("ERROR: ") && !l.has("WARNING: ") {
		return
	}
	f := s.finding
	if f == nil {
		f = &finding{during: running, summarised: undefined}
		f.detail, f.line, f.source = string(bytes.TrimLeft(l.text, "=0123456789")), l.number, s
		if undefined {
			f.detail = string(l.text)
		}
		s.finding = f
	}
	f.fatal = f.fatal || l.has("ERROR: ") && !l.has("LeakSanitizer")
	if isSummary && !f.summarised {
		f.detail, f.summarised = string(summary), true
	}
}

// recordFrom keeps the named groups of the Record patterns that match the line.
func (j *Judge) recordFrom(l *line) {
	for _, pattern := range j.record {
		groups := pattern.FindSubmatch(l.padded)
		for i, value := range groups {
			name := pattern.SubexpNames()[i]
			if name == "" || value == nil {
				continue
			}
			e, text := j.book.owner(), string(bytes.TrimSpace(value))
			e.setField(name, text)
			n, err := strconv.ParseFloat(text, 64)
			if err == nil && !math.IsNaN(n) && !math.IsInf(n, 0) && len(e.measurements) < maxMeasurements {
				e.measurements = append(e.measurements, rig.Measurement{Name: name, Value: n})
			}
		}
	}
}
