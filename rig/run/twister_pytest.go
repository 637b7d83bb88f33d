package run

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"hilrig/devices/host"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/plan"
)

func (s *suite) isPytest() bool { return s.Scenario != nil && len(s.Run) > 0 }

// pythonPath puts Zephyr's plugin before the user's own modules.
func pythonPath(s *suite) string {
	plugin := filepath.Join(s.vars.Fill(s.Env["ZEPHYR_BASE"]), zephyr.PytestPlugin)
	return strings.TrimSuffix("PYTHONPATH="+plugin+":"+os.Getenv("PYTHONPATH"), ":")
}

// checkPytest loads the plugin with no test, so that a missing Python module is not taken for a failure.
func checkPytest(ctx context.Context, s *suite, emptyDir string) *rig.Fault {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(plan.ListTimeout))
	defer cancel()
	var said host.Tail
	exit, err := host.Run(ctx, host.Command{
		Args: append(append([]string{"pytest"}, plan.PytestPlugin...), "--noconftest", "-c", os.DevNull, "--markers"),
		Dir:  emptyDir, Env: append(pairs(s.Env, s.vars), pythonPath(s)), Stderr: &said,
	})
	if text := said.String(); err == nil && !exit.OK() {
		err = fmt.Errorf("pytest cannot load Zephyr's plugin: %s; install Zephyr's Python requirements", text[strings.LastIndexByte(text, '\n')+1:])
	}
	return faultOf(err, rig.MissingPrerequisite)
}

// leadPytest returns the arguments that lead Zephyr's plugin to the job's
// firmware and board, and what to call once pytest has ended.
func (p *program) leadPytest(ctx context.Context, e *equipment) (args []string, done func(), fault *rig.Fault) {
	j, s := p.job, p.suite
	build := j.vars.Fill(s.Scenario.Folder)
	f, err := zephyr.Load(build, zephyr.Options{Platform: s.Platform})
	if err == nil {
		err = linkBuild(build, filepath.Join(p.work, plan.PytestBuild))
	}
	if err != nil {
		return nil, nil, faultOf(err, rig.Prepare)
	}
	j.Hashes, j.env = f.Hashes, append(j.env, pythonPath(s))
	if s.Native {
		if err := p.noteProgram(j, f.Native); err != nil {
			return nil, nil, faultOf(err, rig.Prepare)
		}
		kind := "native"
		if s.Scenario.Arch == "unit" {
			kind = "unit"
		}
		return []string{"--device-type=" + kind}, func() {}, nil
	}
	port, err := openPytestPort(ctx, e, f, p.work)
	if err != nil {
		return nil, nil, faultOf(err, rig.Prepare)
	}
	flash := `"` + strings.ReplaceAll(port.script, `"`, `""`) + `"` // the plugin reads it as CSV
	args = []string{"--device-type=hardware", "--device-serial=" + port.theirs.Name(), "--flash-command=" + plan.Literal(flash),
		fmt.Sprintf("--flash-timeout=%.0f", time.Duration(j.timeout).Seconds())}
	if board, err := p.Control.Bench().Board(j.Target); err == nil {
		for _, tag := range board.Tags {
			args = append(args, "--twister-fixture="+plan.Literal(tag))
		}
	}
	return args, port.close, nil
}

// linkBuild mirrors a build folder, but for the logs that the plugin would write through a link.
func linkBuild(build, mirror string) error {
	entries, err := os.ReadDir(build)
	err = cmp.Or(err, os.Mkdir(mirror, 0o777))
	for _, entry := range entries {
		if name := entry.Name(); err == nil && filepath.Ext(name) != ".log" && name != "flash.bin" {
			err = os.Symlink(filepath.Join(build, name), filepath.Join(mirror, name))
		}
	}
	return err
}
