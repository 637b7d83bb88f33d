package evidence

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"hilrig/rig"
)

// WriteReport writes results.json, with one row to a line.
func WriteReport(w io.Writer, report *rig.Report) error {
	head := *report
	head.Results = nil
	text, err := json.MarshalIndent(head, "", " ")
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	// Flush reports a failure of any of these writes.
	_, _ = out.Write(text[:len(text)-len("null\n}")])
	rows := json.NewEncoder(out)
	rows.SetEscapeHTML(false)
	_, _ = out.WriteString("[\n")
	for i := range report.Results {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		if err := rows.Encode(&report.Results[i]); err != nil {
			return err
		}
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}

// ReadReport reads a results.json.
func ReadReport(path string) (*rig.Report, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseReport(path, data)
}

// ParseReport reads the content of a results.json, which errors call path.
func ParseReport(path string, data []byte) (*rig.Report, error) {
	const shortestRow = 80 // bytes
	report := &rig.Report{Results: make([]rig.Result, 0, min(bytes.Count(data, []byte("\n,{"))+1, len(data)/shortestRow))}
	switch err := Decode(data, report); {
	case report.Format > rig.Format:
		return nil, fmt.Errorf("%s has format %d, and this rig reads up to %d; upgrade rig", path, report.Format, rig.Format)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	case report.Format < 1 || len(report.Results) == 0:
		return nil, fmt.Errorf("%s holds no results of rig", path)
	}
	return report, nil
}
