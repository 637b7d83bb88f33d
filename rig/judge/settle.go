package judge

import (
	"fmt"

	"hilrig/rig"
)

// Settle finds the cases that passed in one attempt and failed in another, on
// one platform. Their failing attempts become flaky or, where the suite allows
// that, passes with a note. A nil allowFlaky allows none.
func Settle(rows []rig.Result, allowFlaky func(suite string) bool) {
	type key struct{ suite, name, platform, target string }
	type attempt struct {
		key
		number int
	}
	// A case that runs on several boards in one attempt is settled board by
	// board, so that a good one cannot excuse a bad one.
	seen, perTarget := map[attempt]bool{}, map[key]bool{}
	keyOf := func(row *rig.Result) key {
		k := key{suite: row.Suite, name: row.Case, platform: row.Platform}
		if perTarget[k] {
			k.target = row.Target
		}
		return k
	}
	failing := map[key]bool{}
	for i := range rows {
		if row := &rows[i]; row.Status == rig.Fail && row.Case != "" {
			failing[keyOf(row)] = true
		}
	}
	var candidates []*rig.Result
	for i := range rows {
		row := &rows[i]
		if a := (attempt{key{suite: row.Suite, name: row.Case, platform: row.Platform}, row.Attempt}); failing[a.key] {
			perTarget[a.key] = perTarget[a.key] || seen[a]
			seen[a] = true
			candidates = append(candidates, row)
		}
	}
	passed, failed := map[key]map[int]bool{}, map[key]int{}
	for _, row := range candidates {
		switch k := keyOf(row); {
		case row.Status == rig.Fail:
			failed[k]++
		case row.Status == rig.Pass && passed[k] == nil:
			passed[k] = map[int]bool{row.Attempt: true}
		case row.Status == rig.Pass:
			passed[k][row.Attempt] = true
		}
	}
	for _, row := range candidates {
		k := keyOf(row)
		if row.Status != rig.Fail || len(passed[k]) == 0 || passed[k][row.Attempt] {
			continue
		}
		detail := fmt.Sprintf("failed %d of %d attempts; this one with %s", failed[k], failed[k]+len(passed[k]), row.Reason)
		row.Reason, row.Detail = rig.Flaky, joinLines(detail, row.Detail)
		if allowFlaky != nil && allowFlaky(row.Suite) {
			row.Notes = append(row.Notes, "flaky: "+row.Detail)
			row.Status, row.Reason, row.Detail = rig.Pass, "", ""
		}
	}
}
