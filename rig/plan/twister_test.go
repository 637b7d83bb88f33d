package plan

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"hilrig/rig"
)

const twisterDefinitions = `
tests:
  plain: {timeout: 7}
  build.only: {build_only: true}
  slow: {slow: true}
  not.on.qemu: {simulation_exclude: [qemu]}
  net: {harness: net}
  fixture: {harness_config: {fixture: loopback}}
  one.line: {harness: console, harness_config: {type: one_line, regex: ['a\Z', b], record: {regex: '\${(?P<n>.)'}}}
  any.order: {harness: console, harness_config: {type: multi_line, ordered: false, regex: [a, b]}}
  look.around: {harness: console, harness_config: {type: one_line, regex: ['a(?!b)']}}
  no.regex: {harness: console, harness_config: {type: one_line}}
  no.time: {timeout: 0}
  python: {harness: pytest, required_applications: [{name: plain}]}
  python.alone: {harness: pytest, required_applications: [{name: gone}]}
`

// planTwister plans a folder in which each named scenario was built for one board.
func planTwister(t *testing.T, suite string, files map[string]string, names ...string) (*Plan, error) {
	t.Setenv("ZEPHYR_BASE", "")
	all := map[string]string{
		"p.yaml":                   "suites:\n- " + suite,
		"zephyr/app/testcase.yaml": twisterDefinitions,
		"zephyr/Kconfig.zephyr":    "",
		"zephyr/boards/b/b.yaml":   "{identifier: b, simulation: qemu, testing: {timeout_multiplier: 1.5}}",
	}
	var scenarios []json.RawMessage
	for _, name := range names {
		name, toolchain, _ := strings.Cut(name, "+")
		scenarios = append(scenarios, json.RawMessage(`{"name": "`+name+`", "toolchain": "`+toolchain+
			`", "platform": "b/soc", "arch": "arm", "path": "app", "status": "not run", "testcases": [{"identifier": "s.one"}]}`))
		all["out/b_soc/"+toolchain+"/"+name+"/build_info.yml"] = "cmake: {zephyr: {zephyr-base: /ws/zephyr}, board: {path: /ws/zephyr/boards/b}}"
		all["out/b_soc/"+toolchain+"/"+name+"/zephyr/zephyr.elf"] = ""
	}
	list, _ := json.Marshal(scenarios)
	all["out/twister.json"] = `{"environment": {"options": {"outdir": "/ws/out"}}, "testsuites": ` + string(list) + `}`
	maps.Copy(all, files)
	return loadFiles(t, all)
}

func plannedScenario(t *testing.T, suite string, files map[string]string, names ...string) *Suite {
	t.Helper()
	p, err := planTwister(t, suite, files, names...)
	if err != nil {
		t.Fatal(err)
	}
	return p.Suites[slices.IndexFunc(p.Suites, func(s *Suite) bool { return s.Name == names[0] })]
}

func TestScenariosThatCannotRunSayWhy(t *testing.T) {
	for name, want := range map[string]rig.Fault{
		"build.only":   {Reason: rig.Declared, Detail: "build_only"},
		"slow":         {Reason: rig.Declared, Detail: "--enable-slow"},
		"not.on.qemu":  {Reason: rig.Declared, Detail: "simulator qemu"},
		"net":          {Reason: rig.MissingPrerequisite, Detail: "--exclude-harness net"},
		"undefined":    {Reason: rig.MissingPrerequisite, Detail: "does not define undefined"},
		"look.around":  {Reason: rig.MissingPrerequisite, Detail: "a(?!b)"},
		"no.regex":     {Reason: rig.MissingPrerequisite, Detail: "needs a regex"},
		"no.time":      {Reason: rig.MissingPrerequisite, Detail: "no timeout"},
		"python.alone": {Reason: rig.MissingPrerequisite, Detail: "requires gone"},
	} {
		if got := plannedScenario(t, "twister: out", nil, name).Fault; got == nil || got.Reason != want.Reason || !strings.Contains(got.Detail, want.Detail) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestDefinitionsBecomeCriteria(t *testing.T) {
	s := plannedScenario(t, "{twister: {path: out, timeout_multiplier: 3}, skips: fail}", nil, "plain")
	if c := s.Criteria; s.Timeout != rig.Duration(32*time.Second) || c.Format != "ztest" || !c.FailSkips || !slices.Equal(c.Cases, []string{"s.one"}) {
		t.Errorf("plain: %v, %+v", s.Timeout, c)
	}
	c := Vars{}.FillCriteria(plannedScenario(t, "twister: out", nil, "one.line").Criteria)
	if !slices.Equal(c.Patterns, []string{`a\z`}) || c.Unordered || c.Cases != nil || c.Record[0] != `\${(?P<n>.)` {
		t.Errorf("one.line: %+v", c)
	}
	if c := plannedScenario(t, "twister: out", nil, "any.order").Criteria; len(c.Patterns) != 2 || !c.Unordered {
		t.Errorf("any.order: %+v", c)
	}
	if s := plannedScenario(t, "twister: out", nil, "fixture"); !slices.Equal(s.Tags, []string{"loopback"}) {
		t.Errorf("a fixture asks for the tags %q", s.Tags)
	}
	if s := plannedScenario(t, "twister: {path: out, fixture: 'loopback:3'}", nil, "fixture"); s.Tags != nil {
		t.Errorf("a fixture that is given asks for the tags %q", s.Tags)
	}
	if s := plannedScenario(t, "twister: out", nil, "python", "plain"); !strings.HasSuffix(s.Run[len(s.Run)-1], "/out/b_soc/plain") {
		t.Errorf("python runs %q", s.Run)
	}
	if s := plannedScenario(t, "twister: out", nil, "plain+gcc", "plain+llvm"); s.Fault != nil {
		t.Errorf("a scenario for two toolchains: %v", s.Fault)
	}
}

func TestQuarantineExpires(t *testing.T) {
	with := func(entry string) *Suite {
		return plannedScenario(t, "twister: {path: out, quarantine_list: q.yaml}", map[string]string{"q.yaml": "- " + entry}, "plain")
	}
	if s := with("{scenarios: [plain], comment: why, expires: 2999-01-01}"); s.Fault == nil || *s.Fault != (rig.Fault{Reason: rig.Quarantined, Detail: "why (until 2999-01-01)"}) {
		t.Errorf("a whole scenario: %v", s.Fault)
	}
	if s := with("{cases: [s.one]}"); s.Fault != nil || len(s.Criteria.Quarantine) != 1 {
		t.Errorf("one case: %v, %v", s.Fault, s.Criteria.Quarantine)
	}
	for _, entry := range []string{"{scenarios: [plain], expires: 2001-01-01}", "{cases: [s.one], expires: 2001-01-01}"} {
		if s := with(entry); s.Fault != nil || s.Criteria.Quarantine != nil || !strings.Contains(strings.Join(s.Notes, ""), "expired") {
			t.Errorf("%s: %v, %v, %q", entry, s.Fault, s.Criteria.Quarantine, s.Notes)
		}
	}
}

func TestExclusionsMakeARunPartial(t *testing.T) {
	p, err := planTwister(t, "twister: {path: out, exclude_harness: [net, bsim], exclude_fixture: '*'}", nil, "plain", "net", "fixture")
	if err != nil || len(p.Suites) != 1 || p.Selection != "--exclude-harness net --exclude-fixture *" {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestMistakesInATwisterSuite(t *testing.T) {
	for suite, want := range map[string]string{
		"twister: {path: out, exclude_platform: b}":           "no scenario is left",
		"{twister: out, format: tap}":                         "p.yaml:2: format has no meaning in a suite with twister",
		"twister: {source: zephyr}":                           "p.yaml:2: twister needs the path",
		"twister: '${out}'":                                   `p.yaml:2: unknown variable "out"`,
		"twister: {path: out, timeout_multiplier: -1}":        "must be above 0",
		"twister: out\n- twister: out":                        `named "plain" too`,
		"twister: out\n- {name: plain, run: [x], format: go}": `named "plain" too`,
	} {
		if _, err := planTwister(t, suite, nil, "plain"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", suite, err, want)
		}
	}
}
