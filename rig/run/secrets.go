package run

import (
	"maps"
	"strings"

	"hilrig/rig"
	"hilrig/rig/control"
)

// hide takes the secret parameters out of a text.
func (r *runner) hide(text string) string {
	if r.secrets == nil {
		return text
	}
	return r.secrets.Replace(text)
}

// hideIn takes them out of an observation. What its groups captured stays, as later steps use it.
func (r *runner) hideIn(o *rig.Observation) {
	if o.Summary = r.hide(o.Summary); o.Fault != nil {
		o.Fault = &rig.Fault{Reason: o.Fault.Reason, Detail: r.hide(o.Fault.Detail)}
	}
	if line := o.Values[control.MatchedLine]; r.hide(line) != line {
		o.Values = maps.Clone(o.Values)
		o.Values[control.MatchedLine] = r.hide(line)
	}
}

// fillCriteria fills in the job's patterns. Until hideSecrets, they must not be stored.
func (j *job) fillCriteria() {
	j.masked, j.Criteria = j.vars.Masked().FillCriteria(j.Criteria), j.vars.FillCriteria(j.Criteria)
}

// hideSecrets takes the secrets out of the job's patterns. One that matched is
// in the log already, and stays so that a replay gives the same rows.
func (j *job) hideSecrets() {
	hide := func(pattern *string, masked string) {
		if *pattern == masked || j.judge.Matched(*pattern) {
			return
		}
		for i := range j.rows {
			j.rows[i].Detail = strings.ReplaceAll(j.rows[i].Detail, *pattern, masked)
		}
		*pattern = `\b\B(?:` + masked + ")" // which no line matches either
	}
	c := &j.Criteria
	for i, e := range j.masked.Expect[:len(c.Expect)] {
		hide(&c.Expect[i].Output, e.Output)
		hide(&c.Expect[i].Never, e.Never)
	}
	hide(&c.Proof, j.masked.Proof)
	for i, masked := range j.masked.Record[:len(c.Record)] {
		hide(&c.Record[i], masked)
	}
}
