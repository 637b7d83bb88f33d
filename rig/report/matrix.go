package report

import (
	"cmp"
	"slices"
	"strings"

	"hilrig/rig"
)

// target is a column of the matrix.
type target struct {
	Name     string   `json:"name"`
	Kind     rig.Kind `json:"kind"`
	Platform string   `json:"platform"`
}

// matrix places each row on the line of its case and in the column of its target.
type matrix struct {
	rows     []rig.Result
	cases    []string
	targets  []target // the host, then simulators, then boards
	caseOf   []int32
	targetOf []int32
}

// keyOf returns the name of a row's line.
func keyOf(row *rig.Result) string {
	if row.Key != "" {
		return row.Key
	}
	return nameOf(row)
}

func matrixOf(rows []rig.Result) *matrix {
	m := &matrix{rows: rows, cases: make([]string, 0, len(rows)), caseOf: make([]int32, len(rows)), targetOf: make([]int32, len(rows))}
	lines, columns := make(map[string]int32, len(rows)), map[target]int32{}
	for i := range rows {
		row := &rows[i]
		key := keyOf(row)
		line, seen := lines[key]
		if !seen {
			line, lines[key], m.cases = int32(len(m.cases)), int32(len(m.cases)), append(m.cases, key)
		}
		m.caseOf[i] = line
		if i > 0 && row.Target == rows[i-1].Target && row.Kind == rows[i-1].Kind {
			m.targetOf[i] = m.targetOf[i-1]
			continue
		}
		t := target{Name: row.Target, Kind: row.Kind}
		if _, seen := columns[t]; !seen {
			columns[t], m.targets = int32(len(m.targets)), append(m.targets, t)
		}
		m.targetOf[i] = columns[t]
		m.targets[columns[t]].Platform = cmp.Or(m.targets[columns[t]].Platform, row.Platform)
	}
	kinds := []rig.Kind{rig.Host, rig.Simulated, rig.Hardware}
	slices.SortFunc(m.targets, func(a, b target) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	moved := make([]int32, len(m.targets))
	for to, t := range m.targets {
		moved[columns[target{Name: t.Name, Kind: t.Kind}]] = int32(to)
	}
	for i, column := range m.targetOf {
		m.targetOf[i] = moved[column]
	}
	return m
}

// The causes of a rig.Finding.
const (
	HardwareOnly     = "fails_on_hardware_only"
	OneBoardOnly     = "fails_on_one_board_only"
	SoftwareOnly     = "proved_in_software_only"
	ProvedOnHardware = "proved_on_hardware_only"
	NeverRun         = "never_run"
)

// FindingGroup is the findings of one cause.
type FindingGroup struct {
	Cause, Title string
	// Status gives it its colour.
	Status   rig.Status
	Findings []rig.Finding
}

// GroupFindings sorts findings by cause, the gravest first.
func GroupFindings(findings []rig.Finding) []FindingGroup {
	groups := []FindingGroup{
		{Cause: HardwareOnly, Title: "Passes in software, but fails on hardware", Status: rig.Fail},
		{Cause: OneBoardOnly, Title: "Fails on one board only", Status: rig.Fail},
		{Cause: SoftwareOnly, Title: "Passes in software, but did not run on hardware", Status: rig.Blocked},
		{Cause: NeverRun, Title: "Never ran anywhere", Status: rig.Blocked},
		{Cause: ProvedOnHardware, Title: "Skipped in software, but proved on hardware", Status: rig.Pass},
	}
	for _, f := range findings {
		if i := slices.IndexFunc(groups, func(g FindingGroup) bool { return g.Cause == f.Cause }); i >= 0 {
			groups[i].Findings = append(groups[i].Findings, f)
		}
	}
	return slices.DeleteFunc(groups, func(g FindingGroup) bool { return len(g.Findings) == 0 })
}

// findings compares each case across its targets.
func (m *matrix) findings(report *rig.Report) (findings []rig.Finding) {
	// Chain the rows of each line. A line that only passed has nothing to show.
	first, next, telling := make([]int32, len(m.cases)), make([]int32, len(m.rows)), make([]bool, len(m.cases))
	for i := len(m.rows) - 1; i >= 0; i-- {
		line := m.caseOf[i]
		next[i], first[line] = first[line], int32(i+1)
		telling[line] = telling[line] || m.rows[i].Status != rig.Pass && m.rows[i].Case != ""
	}
	for line, name := range m.cases {
		if !telling[line] {
			continue
		}
		cells := map[int32]*rig.Result{}
		for at := first[line]; at != 0; at = next[at-1] {
			row, column := &m.rows[at-1], m.targetOf[at-1]
			if cells[column] == nil || row.Status.Rank() > cells[column].Status.Rank() {
				cells[column] = row
			}
		}
		findings = compare(findings, report, name, cells)
	}
	return findings
}

// compare adds the findings of one case, given its worst row on each target.
func compare(findings []rig.Finding, report *rig.Report, name string, cells map[int32]*rig.Result) []rig.Finding {
	software, hardware := map[rig.Status][]string{}, map[rig.Status][]string{}
	var sources []rig.Source
	for _, row := range cells {
		side := software
		if row.Kind == rig.Hardware {
			side = hardware
		}
		side[row.Status] = append(side[row.Status], row.Target)
		if source := sourceOf(runOf(report, row), row); source.Revision != "" {
			sources = append(sources, source)
		}
	}
	differ := slices.ContainsFunc(sources, func(a rig.Source) bool {
		return slices.ContainsFunc(sources, func(b rig.Source) bool { return !sameSource(a, b) })
	})
	on := func(verb string, lists ...[]string) string {
		names := slices.Concat(lists...)
		slices.Sort(names)
		return verb + " on " + few(names)
	}
	add := func(cause string, parts ...string) {
		if differ {
			parts = append(parts, "but these ran different revisions")
		}
		findings = append(findings, rig.Finding{Cause: cause, Case: name, Detail: strings.Join(parts, "; ")})
	}
	passes, fails := hardware[rig.Pass], hardware[rig.Fail]
	unrun := slices.Concat(hardware[rig.Skip], hardware[rig.Blocked], hardware[rig.Error])
	soundInSoftware := len(software[rig.Pass]) > 0 && len(software[rig.Fail]) == 0
	if soundInSoftware && len(fails) > 0 {
		add(HardwareOnly, on("passes", software[rig.Pass]), on("fails", fails))
	}
	if len(fails) == 1 && len(passes) > 0 && len(software[rig.Fail]) == 0 {
		add(OneBoardOnly, on("fails", fails), on("passes", passes))
	}
	switch ran := len(passes)+len(fails) > 0; {
	case len(software[rig.Skip]) > 0 && len(passes) > 0 && len(fails) == 0:
		add(ProvedOnHardware, on("skipped", software[rig.Skip]), on("passes", passes))
	case !ran && soundInSoftware && len(unrun) > 0:
		add(SoftwareOnly, on("passes", software[rig.Pass]), on("no verdict", unrun))
	case !ran && len(software[rig.Pass])+len(software[rig.Fail]) == 0:
		add(NeverRun, on("no verdict", software[rig.Skip], software[rig.Blocked], software[rig.Error], unrun))
	}
	return findings
}

// few lists the first few names.
func few(names []string) string {
	const most = 5
	if len(names) > most {
		return strings.Join(names[:most], ", ") + " and " + Grouped(len(names)-most) + " more"
	}
	return strings.Join(names, ", ")
}
