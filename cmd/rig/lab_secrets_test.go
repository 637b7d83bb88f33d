package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"hilrig/fixtures/firmware"
	"hilrig/fixtures/labnet"
	"hilrig/rig/lab"
)

// No board or program of this profile prints the secret, so nothing need hold it.
const secretProfile = `params: {api_token: }
suites:
  - {name: never, firmware: pass.elf, platform: qemu_cortex_m3, expect: {output: ready, never: "${api_token}"}, record: "(?P<x>${api_token})"}
  - {name: awaits, firmware: pass.elf, platform: qemu_cortex_m3, expect: {output: "${api_token}"}, timeout: 300ms}
  - {name: proved, firmware: pass.elf, platform: qemu_cortex_m3, format: ztest, proof: "${api_token}"}
  - {name: steps, firmware: pass.elf, platform: qemu_cortex_m3, steps: [{expect: {output: ready, never: "${api_token}", within: 1m}}]}
  - {name: program, platform: qemu_cortex_m3, expect: {exit: 1, output: missed}, run: [sh, -c, 'rig flash $RIG_BOARDS pass.elf && rig expect $RIG_BOARDS "$0" --within 50ms >/dev/null 2>&1 || { echo missed; exit 1; }', "${api_token}"]}
  - name: run-steps
    steps:
      - {name: holds, run: {command: [echo, "n=7"], expect: {exit: 0, output: 'n=(?P<n>\d)', never: "${api_token}"}}}
      - {name: goes on, run: {command: [echo, "${n}"], expect: {output: "7"}}}
      - {name: fails, run: {command: [echo], expect: {output: "(?P<x>${api_token})"}}}
  - {name: absent, steps: [{run: {command: ["./${api_token}"], expect: {output: "${api_token}"}}}]}
`

func TestLabStoresNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "hunter2hunter2"
	m := labnet.New(t, "rig").Machine("alone")
	m.Write("bench.yaml", labBench)
	m.Write("pass.elf", string(firmware.Image("pass.elf")))
	m.Write("p.yaml", secretProfile)
	run := func(flags ...string) *labnet.Process {
		return m.Start(append([]string{"run", "p.yaml", "--set", "api_token=" + secret}, flags...)...)
	}
	shown := []*labnet.Process{run("--out", "runs/local").Ends(1)}
	serving := m.Serve("--name", "own").Says("in the lab")
	shown = append(shown, serving, run("--lab", "local", "--out", "runs/lab").Ends(1))
	id := strings.TrimSpace(run("--lab", "local", "--detach").Ends(0).Stdout())
	shown = append(shown, m.Start("status", id, "--out", "runs/detached").Ends(1), m.Start("audit").Ends(0, "expect own/sim: at the console: timeout"))
	for _, p := range shown {
		if strings.Contains(p.Stdout()+p.Stderr(), secret) {
			t.Errorf("the secret was shown by %v", p)
		}
	}
	for _, root := range []string{"runs", "state/rig/lab/runs"} {
		if err := filepath.WalkDir(m.Path(root), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := os.ReadFile(path)
			if at := bytes.Index(text, []byte(secret)); at >= 0 {
				t.Errorf("%s holds the secret, after %q", path, text[max(at-100, 0):at])
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	want := []string{
		"never pass", "awaits fail timeout", "proved error wrong_firmware", "steps pass", "program pass",
		"run-steps pass", "run-steps pass", "run-steps fail mismatch", "absent error launch",
	}
	for _, dir := range []string{"local", "lab", "detached"} {
		var got []string
		for _, row := range verified(t, m.Path("runs/"+dir)).Results {
			if row.Suite != "proved" || row.Reason != "" && got[len(got)-1] != want[2] {
				got = append(got, strings.TrimSpace(strings.Join([]string{row.Suite, string(row.Status), string(row.Reason)}, " ")))
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", dir, diff)
		}
	}

	m.Write("p.yaml", "params: {api_token: }\nsuites: [{name: s, firmware: pass.elf, proof: '${api_token}', steps: [{expect: ready}]}]\n")
	run().Ends(2, "would store a secret")
}

func TestLabLendsARadioAlone(t *testing.T) {
	t.Parallel()
	m := labnet.New(t, "rig").Machine("alone")
	m.Start("init", "demo").Ends(0)
	m.Serve("--name", "own", "--bench", "demo/bench.yaml").Says("in the lab")
	m.Start("radio", "sniffer", "--lab", "local").Ends(0, "own/sniffer")
	m.Start("lease", "sim", "--with", "sniffer", "--lab", "local", "--", "rig", "radio", "sniffer", "--channel", "20").Ends(0, "channel 20")
	m.Start("lease", "sim", "--lab", "local", "--detach").Ends(0)
	if jobs := m.State().Jobs; len(jobs) != 1 || jobs[0].Phase != lab.Running || jobs[0].Stage != "" {
		t.Errorf("a lease that has begun is shown as %+v", jobs)
	}
}
