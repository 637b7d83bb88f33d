package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"hilrig/devices/host"
)

// manual finds examples in the pages, and ends the test if one is gone.
type manual struct {
	t     *testing.T
	pages map[string]string
}

// find returns the first match on a page whose group holds text.
func (m manual) find(pattern, page, text string) string {
	m.t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(m.pages["../../"+page], -1) {
		if strings.Contains(match[1], text) {
			return strings.TrimSuffix(match[1], "\n") + "\n"
		}
	}
	m.t.Fatalf("%s has no example with %q", page, text)
	return ""
}

// block returns the fenced block that holds text.
func (m manual) block(page, text string) string {
	m.t.Helper()
	return m.find("(?ms)^```\\w*\n(.*?)^```", "docs/"+page, text)
}

// line returns the command that holds text, without its comment.
func (m manual) line(page, text string) string {
	m.t.Helper()
	return m.find(`(?m)^(?:\$ | *)(rig [^#\n]*)`, "docs/"+page, text)
}

// file returns a command that saves the block that holds text.
func (m manual) file(name, page, text string) string {
	m.t.Helper()
	return fmt.Sprintf("cat > %s <<'END'\n%sEND\n", name, m.block(page, text))
}

func inBackground(command string) string { return strings.TrimSpace(command) + " &\n" }

func until(condition string) string { return "until " + condition + "; do sleep 0.1; done\n" }

// twisterOutput stands in for west twister --build-only, with one scenario.
const twisterOutput = `build=twister-out/qemu_cortex_m3_ti_lm3s6965/lab.verdict
mkdir -p $build/zephyr zephyr/app
cp fixtures/firmware/images/pass.elf $build/zephyr/zephyr.elf
echo 'cmake: {zephyr: {zephyr-base: /ci/zephyr}}' > $build/build_info.yml
echo 'tests: {lab.verdict: {timeout: 300}}' > zephyr/app/testcase.yaml
echo '{"environment": {"options": {"outdir": "/ci/twister-out"}}, "testsuites": [
  {"name": "lab.verdict", "arch": "arm", "platform": "qemu_cortex_m3/ti_lm3s6965", "path": "app", "status": "not run"}]}' > twister-out/twister.json
`

// nightly is a reader's own bench and profile.
const nightly = `echo 'boards: {dk1: {platform: qemu_cortex_m3, qemu: {}}}' > bench.yaml
echo 'suites: [{name: kernel, firmware: fixtures/firmware/images/pass.elf, board: dk1, format: ztest, timeout: 5m}]' > nightly.yaml
`

// TestExamplesRun types the manual's own text into a shell, between what a reader would supply.
// It leaves to TestExamplesParse the examples that need hardware, run until Ctrl-C, hold a board
// to a measured time or strike at a random moment.
func TestExamplesRun(t *testing.T) {
	m := manual{t, manualPages(t)}
	const example = "rig init example && cd example\n"
	_, imageOutput, _ := strings.Cut(m.block("flashing.md", "$ rig image"), "\n")
	for name, steps := range map[string][]string{
		"readme": {m.find("`(rig [^`]*)`", "README.md", "rig init")},
		"bench":  {m.block("bench.md", "rig flash qemu_cortex_m3")},
		"lease":  {nightly, "rig flash dk1 fixtures/firmware/images/pass.elf\n", m.line("bench.md", "rig lease dk1 --")},
		"image":  {`test "$(` + m.line("flashing.md", "rig image") + `)" = '` + strings.TrimSpace(imageOutput) + "'\n"},
		"steps":  {example, m.file("smoke.yaml", "scenarios.md", "name: smoke"), "rig run smoke.yaml --out run\ncd run\n", m.line("traces.md", "--list")},
		"qualify": {example, m.file("team.yaml", "qualify.md", "name: unit"),
			"unit='sim --firmware firmware.elf --profile team.yaml --operator OP-1 --serial SN-1'\nrig qualify $unit --golden\nrig qualify $unit\n",
			m.block("qualify.md", "rig verify")},
		"twister": {twisterOutput, m.file("map.yaml", "twister.md", "# map.yaml"), m.line("twister.md", "--hardware-map"),
			m.block("twister.md", "--case lab.verdict"), m.block("twister.md", "rig run --twister nightly.rigpack"),
			m.line("commands.md", "rig discover --hardware-map")},
		"results": {nightly, "rig run nightly.yaml --out last-night\nrig run nightly.yaml\n",
			"cp last-night/suites/kernel/dk1/console.log handler.log\n", m.line("formats.md", "--format ztest"),
			"cp last-night/junit.xml sim.xml\ncp sim.xml dk1.xml\n", m.line("commands.md", "rig merge sim.xml"),
			m.line("history.md", "rig history"), m.line("history.md", "rig prune")},
		// The lab takes any free port, since other tests share this network.
		"lab": {inBackground("rig serve --listen 127.0.0.1:0 --dashboard off 2> serve.log"), until("grep -qs msg=serving serve.log"),
			nightly, m.block("lab.md", "rig invite bench2"), inBackground(m.block("lab.md", "rig agent")),
			until("rig status | grep 'bench2/dk1.*free'"), m.block("lab.md", "rig list nightly.yaml"), m.block("lab.md", "--follow"),
			m.line("lab.md", "--for 8h"), m.block("lab.md", "rig evict"), m.line("commands.md", "--revoke")},
	} {
		t.Run(name, func(t *testing.T) { runAsReader(t, strings.Join(steps, "")) })
	}
}

// runAsReader runs a script, every command of which must exit 0, in a folder that
// passes for the top of a checkout. Whatever the script leaves running is ended.
func runAsReader(t *testing.T, script string) {
	dir := t.TempDir()
	for _, name := range []string{"firmware", "fixtures"} {
		target, _ := filepath.Abs("../../" + name)
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var output bytes.Buffer
	// -e passes over a failure on the left of &&, and does not reach a shell that the script starts.
	exit, err := host.Run(ctx, host.Command{
		Args: []string{"sh", "-exc", strings.ReplaceAll(script, " && ", " || exit; ")}, Dir: dir, Stdout: &output, Stderr: &output,
		Env: []string{"HOME=" + dir, "XDG_STATE_HOME=", labVar + "=", "RIG_STATE=" + filepath.Join(dir, ".state"),
			"GORACE=" + os.Getenv("GORACE") + " atexit_sleep_ms=0"},
	})
	if err != nil || exit.Code != 0 || exit.Stopped {
		t.Errorf("it ended with %s, %v:\n%s", exit, err, &output)
	}
}
