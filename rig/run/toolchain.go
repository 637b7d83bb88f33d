package run

import (
	"cmp"
	"context"
	"debug/elf"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"hilrig/rig/plan"
)

const sanitizeFlags = "-fsanitize=address,undefined -fno-omit-frame-pointer -g"

// settings returns the variables that shape builds and sanitizers, as programs
// will see them. They are the only part of the environment that is recorded.
func (r *runner) settings() map[string]string {
	added := map[string]string{}
	if r.Sanitize {
		added = map[string]string{
			"CFLAGS": " " + sanitizeFlags, "CXXFLAGS": " " + sanitizeFlags, "LDFLAGS": " -fsanitize=address,undefined",
			// The last of each option wins, so nothing inherited can hide a finding.
			"ASAN_OPTIONS": ":log_path=stderr:halt_on_error=1", "UBSAN_OPTIONS": ":log_path=stderr:halt_on_error=1:print_stacktrace=1",
		}
	}
	settings := map[string]string{}
	for _, name := range []string{"CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "ASAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS", "TSAN_OPTIONS"} {
		if value := strings.Trim(os.Getenv(name)+added[name], " :"); value != "" {
			settings[name] = value
		}
	}
	return settings
}

// environment is what every program of the run gets on top of rig's own.
func (r *runner) environment() []string {
	env := []string{"RIG_SEED=" + strconv.FormatUint(r.Seed, 10)}
	if r.Sanitize {
		for name, value := range r.run.Settings {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// runVars returns the parameters, with the values that hold for the whole run.
func (r *runner) runVars() plan.Vars {
	flags := ""
	if r.Sanitize {
		flags = " " + sanitizeFlags
	}
	return r.plan.Params.
		With(plan.CPUsVar, strconv.Itoa(runtime.NumCPU())).
		With(plan.CCVar, compiler("CC", "cc")+flags).
		With(plan.CXXVar, compiler("CXX", "c++")+flags)
}

func compiler(variable, usual string) string {
	return cmp.Or(strings.TrimSpace(os.Getenv(variable)), usual)
}

// words fills in a command. An argument that is just ${CC} or ${CXX} may
// become several, as in CC="ccache gcc".
func words(args []string, vars plan.Vars) (words []string) {
	for _, arg := range args {
		if arg == "${"+plan.CCVar+"}" || arg == "${"+plan.CXXVar+"}" {
			words = append(words, strings.Fields(vars.Fill(arg))...)
		} else {
			words = append(words, vars.Fill(arg))
		}
	}
	return words
}

// noteCompilers learns the versions of the compilers that a build would use,
// if they are there. It returns a function that waits for that.
func (r *runner) noteCompilers(ctx context.Context) (wait func()) {
	var asking sync.WaitGroup
	for _, name := range []string{compiler("CC", "cc"), compiler("CXX", "c++")} {
		asking.Go(func() { r.tools.version(ctx, name, append(strings.Fields(name), "--version"), r.plan.Dir) })
	}
	return asking.Wait
}

// sanitized reports whether a program was linked with a sanitizer.
func sanitized(path string) bool {
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	dynamic, _ := f.DynamicSymbols() // either table may be absent
	static, _ := f.Symbols()
	return slices.ContainsFunc(append(dynamic, static...), func(s elf.Symbol) bool {
		return strings.HasPrefix(s.Name, "__asan_") || strings.HasPrefix(s.Name, "__ubsan_")
	})
}
