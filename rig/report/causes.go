package report

import (
	"cmp"
	"slices"

	"hilrig/rig"
)

// side is one part of the answer to "whose problem is it?".
type side struct {
	status             rig.Status
	anchor, title, why string
}

var sides = [...]side{
	{rig.Fail, "failures", "Failures", "The code under test, or the board that ran it, is at fault."},
	{rig.Error, "faults", "Rig faults", "The bench or the rig is at fault. These say nothing about the code."},
	{rig.Blocked, "blocked", "Could not run", "These have no verdict."},
	{rig.Skip, "skips", "Skips", "Cases that skipped, or that passed but printed a skip marker."},
}

// cause is the rows that share a reason and a first line of detail.
type cause struct {
	reason rig.Reason
	first  string
	rows   []*rig.Result
}

// causesOf groups a side's rows. The causes of one reason are together, and the widest come first.
func causesOf(rows []rig.Result, status rig.Status) (causes []*cause) {
	type key struct {
		reason      rig.Reason
		first, only string
	}
	index, weight := map[key]*cause{}, map[rig.Reason]int{}
	for i := range rows {
		row := &rows[i]
		detail := row.Detail
		if status == rig.Skip && row.Status == rig.Pass && len(row.Skips) > 0 {
			detail = row.Skips[0]
		} else if row.Status != status {
			continue
		}
		k := key{reason: row.Reason, first: firstLine(detail)}
		if k.first == "" && status == rig.Fail { // nothing says that these have one cause
			k.only = row.ID()
		}
		if index[k] == nil {
			index[k] = &cause{reason: k.reason, first: k.first}
			causes = append(causes, index[k])
		}
		index[k].rows = append(index[k].rows, row)
		weight[k.reason]++
	}
	slices.SortStableFunc(causes, func(a, b *cause) int {
		return cmp.Or(weight[b.reason]-weight[a.reason], cmp.Compare(a.reason, b.reason), len(b.rows)-len(a.rows))
	})
	return causes
}

// byReason cuts causes into those of each reason.
func byReason(causes []*cause) (groups [][]*cause) {
	for i, c := range causes {
		if i == 0 || c.reason != causes[i-1].reason {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], c)
	}
	return groups
}

func rowsIn(causes []*cause) (n int) {
	for _, c := range causes {
		n += len(c.rows)
	}
	return n
}
