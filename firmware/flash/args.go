package flash

import (
	"slices"
	"strings"
)

// runnerArg is one option of a west runner. A flag has no value.
type runnerArg struct{ name, value string }

type runnerArgs []runnerArg

// parseArgs reads both "--name=value" and "--name", "value".
func parseArgs(words []string) runnerArgs {
	var args runnerArgs
	for i := 0; i < len(words); i++ {
		name, value, joined := strings.Cut(words[i], "=")
		if !joined && i+1 < len(words) && !strings.HasPrefix(words[i+1], "--") {
			i++
			value = words[i]
		}
		args = append(args, runnerArg{name, value})
	}
	return args
}

func (a runnerArgs) has(name string) bool {
	return slices.ContainsFunc(a, func(arg runnerArg) bool { return arg.name == name })
}

func (a runnerArgs) all(name string) []string {
	var values []string
	for _, arg := range a {
		if arg.name == name {
			values = append(values, arg.value)
		}
	}
	return values
}

// last returns an option's last value, or otherwise if it has none.
func (a runnerArgs) last(name, otherwise string) string {
	values := append([]string{otherwise}, a.all(name)...)
	return values[len(values)-1]
}

// words splits each value of an option that holds a tool's own arguments.
func (a runnerArgs) words(name string) []string {
	return strings.Fields(strings.Join(a.all(name), " "))
}

// as returns an option under the tool's name for it, or nothing if it is not given.
func (a runnerArgs) as(name, toolName string) []string {
	if value := a.last(name, ""); value != "" {
		return []string{toolName, value}
	}
	return nil
}
