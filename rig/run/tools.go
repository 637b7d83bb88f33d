package run

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"hilrig/devices/host"
	"hilrig/rig"
	"hilrig/rig/plan"
)

// tools remembers the versions of tools, so that each is asked once a run.
type tools struct {
	mu    sync.Mutex
	asked map[string]func() string
}

// require checks the tools that a suite names.
func (r *runner) require(ctx context.Context, s *suite) *rig.Fault {
	for _, need := range s.Requires {
		tool := s.vars.Fill(need.Tool)
		path, err := host.LookPath(tool, s.Base)
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return rig.Faultf(rig.MissingPrerequisite, "%s: %v", need.At, err)
		}
		commands := [][]string{{tool, "--version"}, {tool, "version"}}
		if need.Version != nil {
			commands = [][]string{s.vars.FillAll(need.Version)}
		} else if need.Min == "" {
			commands = commands[:1] // only to record it, and "version" might be an operand
		}
		said := ""
		for i := 0; i < len(commands) && said == ""; i++ {
			said = r.tools.version(ctx, tool, commands[i], s.Base)
		}
		switch have := versionPattern().FindString(said); {
		case need.Min == "":
		case ctx.Err() != nil:
			return r.halted(ctx)
		case have == "":
			return rig.Faultf(rig.MissingPrerequisite, "%s: %s did not tell its version; give the command that does as {tool: %[2]s, min: %s, version: [...]}", need.At, tool, need.Min)
		case slices.Compare(numbers(have), numbers(need.Min)) < 0:
			return rig.Faultf(rig.MissingPrerequisite, "%s: %s is version %s, and %s or later is required", need.At, tool, have, need.Min)
		}
	}
	return nil
}

var versionPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\d+(\.\d+)+|\b\d+$`) })

// numbers splits a version, so that 3.20 and 3.20.0 are equal.
func numbers(version string) (parts []int) {
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		parts = append(parts, n)
	}
	for len(parts) > 0 && parts[len(parts)-1] == 0 {
		parts = parts[:len(parts)-1]
	}
	return parts
}

// version returns the line in which a command gives a tool's version, or "".
func (t *tools) version(ctx context.Context, tool string, command []string, dir string) string {
	key := tool + "\x00" + strings.Join(command, " ")
	t.mu.Lock()
	if t.asked == nil {
		t.asked = map[string]func() string{}
	}
	if t.asked[key] == nil {
		t.asked[key] = sync.OnceValue(func() string {
			said, _ := ask(ctx, host.Command{Args: command, Dir: dir}, true)
			for line := range strings.Lines(said) {
				if line = strings.TrimSpace(line); versionPattern().MatchString(line) {
					return line
				}
			}
			return ""
		})
	}
	answer := t.asked[key]
	t.mu.Unlock()
	return answer()
}

// versions is for when no more are being asked.
func (t *tools) versions() map[string]string {
	versions := map[string]string{}
	for key, answer := range t.asked {
		if tool, _, _ := strings.Cut(key, "\x00"); answer() != "" {
			versions[tool] = answer()
		}
	}
	return versions
}

// ask returns what a quick command prints, if it succeeds.
func ask(ctx context.Context, c host.Command, stderrToo bool) (said string, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(plan.ListTimeout))
	defer cancel()
	out := &answer{full: cancel}
	if c.Stdout = out; stderrToo {
		c.Stderr = out
	}
	if exit, err := host.Run(ctx, c); err != nil || !exit.OK() || ctx.Err() != nil {
		return "", false
	}
	return out.text.String(), true
}

// answer stops a command that says too much.
type answer struct {
	text strings.Builder
	full func()
}

func (a *answer) Write(p []byte) (int, error) {
	if a.text.Len() > 64<<20 {
		a.full()
		return len(p), nil
	}
	return a.text.Write(p)
}
