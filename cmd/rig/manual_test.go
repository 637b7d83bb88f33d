package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "write docs/commands.md")

func TestCommandReference(t *testing.T) {
	const path = "../../docs/commands.md"
	var page strings.Builder
	page.WriteString("# Commands\n\nThis is each command's `--help`. To write it again, run `go test ./cmd/rig -run CommandReference -update`.\n" +
		"[Verdicts](verdicts.md) gives the exit statuses.\n")
	var describe func(*cobra.Command)
	describe = func(c *cobra.Command) {
		if c.Hidden {
			return
		}
		fmt.Fprintf(&page, "\n## %s\n\n```text\n", c.CommandPath())
		if err := c.Help(); err != nil {
			t.Fatal(err)
		}
		page.WriteString("```\n")
		for _, child := range c.Commands() {
			describe(child)
		}
	}
	root := rootCommand()
	root.SetOut(&page)
	describe(root)
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	saved, _ := os.ReadFile(path)
	if diff := cmp.Diff(string(saved), page.String()); diff != "" {
		t.Errorf("%s is out of date; run this test with -update:\n%s", path, diff)
	}
}

// manualPages returns the text of each page by its path.
func manualPages(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../../docs/*.md")
	pages := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(data)
	}
	return pages
}

// Most examples need hardware, so this holds them to the commands, flags and arguments that exist.
func TestExamplesParse(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```(?:sh|console|ini)\n(.*?)```|Examples:\n(.*?)\n\n|You want to(.*?)\n\n")
	commands := regexp.MustCompile(`(?m)(?:^ *|[$&|;=] ?|sudo )rig ((?:"[^"]*"|'[^']*'|[^\n#|&;<>)])*)`)
	words := regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
	checked := 0
	for path, text := range manualPages(t) {
		for _, block := range blocks.FindAllStringSubmatch(text, -1) {
			for _, line := range commands.FindAllStringSubmatch(strings.ReplaceAll(block[1]+block[2]+strings.ReplaceAll(block[3], "`", "\n"), "\\\n", " "), -1) {
				root := rootCommand()
				root.InitDefaultCompletionCmd()
				c, args, err := root.Find(words.FindAllString(line[1], -1))
				if err == nil {
					c.InitDefaultHelpFlag()
					err = c.ParseFlags(args)
				}
				if err == nil {
					err = c.ValidateArgs(c.Flags().Args())
				}
				if checked++; err != nil {
					t.Errorf("%s: rig %s: %v", path, line[1], err)
				}
			}
		}
	}
	if checked < 50 {
		t.Errorf("found only %d examples", checked)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	links := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	headings, dropped := regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	for path, text := range manualPages(t) {
		for _, link := range links.FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			data, err := os.ReadFile(target)
			if err != nil {
				t.Errorf("%s: %v", path, err)
			} else if link[2] != "" && !slices.ContainsFunc(headings.FindAllStringSubmatch(string(data), -1), func(heading []string) bool {
				return strings.ReplaceAll(strings.ToLower(dropped.ReplaceAllString(heading[1], "")), " ", "-") == link[2]
			}) {
				t.Errorf("%s: %s has no heading #%s", path, target, link[2])
			}
		}
	}
}
