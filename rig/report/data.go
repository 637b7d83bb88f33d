package report

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"

	"hilrig/rig"
)

// pageData is what the scripts draw from; assets/common.js has its types. Most
// rows pass and differ only in name and time, so they are packed as numbers.
//
// Two long lists go with it. "names" starts with the Lines lines of the matrix;
// rows' own ids follow, where they differ. "rows" has five numbers a row: its
// line as a step from the last row's, its name or 0 for its line's, its origin,
// its status's rank and its milliseconds.
type pageData struct {
	Lines      int            `json:"lines"`
	Targets    []target       `json:"targets"`
	Origins    []origin       `json:"origins"`
	Details    map[int]detail `json:"details"` // by row
	Findings   []lineSet      `json:"findings"`
	Recordings []*recording   `json:"recordings"`
}

// origin is what neighbouring rows share.
type origin struct {
	Target   int32    `json:"target"`
	Run      string   `json:"run"`
	Job      string   `json:"job"`
	Attempt  int      `json:"attempt"`
	Rerun    string   `json:"rerun,omitempty"`
	Evidence []string `json:"evidence,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

type detail struct {
	Reason string   `json:"reason,omitempty"`
	Text   string   `json:"text,omitempty"`
	Facts  []string `json:"facts,omitempty"`
	Log    *excerpt `json:"log,omitempty"`
}

type lineSet struct {
	Title string `json:"title"`
	Lines []int  `json:"lines"`
}

func (p *reportPage) data() error {
	m := p.matrix
	d := pageData{Lines: len(m.cases), Targets: m.targets, Details: map[int]detail{}, Findings: p.findingLines(), Recordings: p.recordings}
	var ids []string
	var line int32
	p.raw(`<script id="data" type="application/json">{"rows":[`)
	for i := range m.rows {
		row, name, step := &m.rows[i], 0, m.caseOf[i]-line
		line += step
		if row.Key != "" {
			name, ids = len(m.cases)+len(ids), append(ids, row.ID())
		}
		if i == 0 || m.targetOf[i] != m.targetOf[i-1] || !sameOrigin(row, &m.rows[i-1]) {
			o := origin{m.targetOf[i], row.Run, row.Job, row.Attempt, rerunOn(runOf(p.report, row), row), row.Evidence, row.Notes}
			if row.Imported {
				o.Notes = append(slices.Clip(o.Notes), joined(", revision ", "imported", row.Revision))
			}
			d.Origins = append(d.Origins, o)
		}
		text := p.out.AvailableBuffer()
		for j, n := range [...]int{int(step), name, len(d.Origins) - 1, row.Status.Rank(), int(min(math.Round(row.Seconds*1000), math.MaxInt32))} {
			if i+j > 0 {
				text = append(text, ',')
			}
			text = strconv.AppendInt(text, int64(n), 10)
		}
		_, _ = p.out.Write(text) // Close reports it
		if row.Reason != "" || len(row.Skips)+len(row.Measurements)+len(row.Fields) > 0 {
			d.Details[i] = detail{spaced(row.Reason), visible(shortened(row.Detail, maxDetail)), factsOf(row), p.excerpts[row]}
		}
	}
	// Marshal escapes "<", so no text can end the element.
	p.raw(`],"names":[`)
	comma := ""
	for names := range slices.Chunk(append(m.cases, ids...), 1024) {
		text, _ := json.Marshal(names) // they are strings
		p.raw(comma)
		_, _ = p.out.Write(text[1 : len(text)-1])
		comma = ","
	}
	rest, err := json.Marshal(d)
	if err != nil {
		return err
	}
	p.raw("],", string(rest[1:]), "</script>\n")
	return nil
}

func sameOrigin(a, b *rig.Result) bool {
	return a.Run == b.Run && a.Job == b.Job && a.Attempt == b.Attempt && slices.Equal(a.Evidence, b.Evidence) && slices.Equal(a.Notes, b.Notes)
}

func factsOf(row *rig.Result) []string {
	const most = 100
	facts := slices.Clone(row.Skips)
	for _, m := range row.Measurements[:min(len(row.Measurements), most)] {
		facts = append(facts, describeMeasurement(m))
	}
	if len(row.Measurements) > most {
		facts = append(facts, "and "+strconv.Itoa(len(row.Measurements)-most)+" more measurements")
	}
	for _, name := range slices.Sorted(maps.Keys(row.Fields)) {
		facts = append(facts, name+": "+shortened(row.Fields[name], maxLineBytes))
	}
	return facts
}

func (p *reportPage) findingLines() (sets []lineSet) {
	for _, group := range GroupFindings(p.findings) {
		names := map[string]bool{}
		for _, f := range group.Findings {
			names[f.Case] = true
		}
		set := lineSet{Title: group.Title}
		for line, name := range p.matrix.cases {
			if names[name] {
				set.Lines = append(set.Lines, line)
			}
		}
		sets = append(sets, set)
	}
	return sets
}
