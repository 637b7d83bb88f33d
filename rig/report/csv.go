package report

import (
	"bufio"
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"hilrig/rig"
)

// WriteCSV writes one line for each row.
func WriteCSV(w io.Writer, report *rig.Report) error {
	out := csv.NewWriter(bufio.NewWriterSize(w, 64<<10))
	record := []string{"suite", "case", "target", "kind", "platform", "attempt", "status", "reason", "seconds", "detail", "notes", "skips", "measurements", "run", "revision"}
	_ = out.Write(record) // Error reports it
	var run *rig.Run
	for i := range report.Results {
		row := &report.Results[i]
		if run == nil || run.ID != row.Run {
			run = runOf(report, row)
		}
		var measurements []string
		for _, m := range row.Measurements {
			measurements = append(measurements, describeMeasurement(m))
		}
		record = append(record[:0], row.Suite, row.Case, row.Target, string(row.Kind), row.Platform, strconv.Itoa(row.Attempt),
			string(row.Status), string(row.Reason), string(appendSeconds(nil, row.Seconds)), row.Detail,
			strings.Join(row.Notes, "\n"), strings.Join(row.Skips, "\n"), strings.Join(measurements, "\n"), row.Run, sourceOf(run, row).Revision)
		for i, field := range record {
			record[i] = Cell(field)
		}
		_ = out.Write(record)
	}
	out.Flush()
	return out.Error()
}

// Cell keeps a spreadsheet from reading text as a formula, by an apostrophe before it.
func Cell(text string) string {
	if start := strings.TrimLeft(text, " "); start != "" && strings.IndexByte("=+-@\t\r\n", start[0]) >= 0 {
		return "'" + text
	}
	return text
}

// appendSeconds writes a time to the millisecond, several times faster than AppendFloat does.
func appendSeconds(b []byte, seconds float64) []byte {
	ms := uint64(min(max(seconds, 0), 1e12)*1000 + 0.5)
	return append(strconv.AppendUint(b, ms/1000, 10), '.', byte('0'+ms/100%10), byte('0'+ms/10%10), byte('0'+ms%10))
}
