package zephyr

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"hilrig/profiles/yamlfile"
)

const (
	reportName = "twister.json"
	planName   = "testplan.json"
	// maxListBytes limits a twister.json, which holds the log of every failure.
	maxListBytes = 512 << 20
)

// twisterList is the form of both twister.json and testplan.json.
type twisterList struct {
	Environment listEnvironment `json:"environment"`
	Entries     []entry         `json:"testsuites"`
}

type listEnvironment struct {
	Environment
	Options twisterOptions `json:"options"`
}

type twisterOptions struct {
	Outdir   string `json:"outdir"`
	Slow     bool   `json:"enable_slow"`
	SlowOnly bool   `json:"enable_slow_only"`
}

type entry struct {
	Instance
	Status string `json:"status"`
	Reason string `json:"reason"`
	Cases  []struct {
		Identifier string `json:"identifier"`
	} `json:"testcases"`
	// unreported is true when there is a twister.json, and it leaves this entry out.
	unreported bool
}

type listing struct {
	environment listEnvironment
	entries     []entry
}

// readListing returns every scenario that the named lists hold, each as
// twister.json reports it if it does. A folder needs both lists, because a
// later `twister --test-only` rewrites twister.json with only what it ran.
func readListing(root string, names []string) (*listing, error) {
	report := filepath.Join(root, reportName)
	reads := map[string]func() (*twisterList, error){}
	for _, name := range append([]string{report}, names...) {
		if reads[name] == nil && pathExists(name) {
			reads[name] = sync.OnceValues(func() (*twisterList, error) { return readList(name) })
			go reads[name]() //nolint:errcheck // the call below gets the same answer
		}
	}
	if len(reads) == 0 {
		return nil, fmt.Errorf("%s has no %s or %s; name the output folder of twister --build-only", root, reportName, planName)
	}
	reported := map[[3]string]*entry{}
	if reads[report] != nil {
		list, err := reads[report]()
		if err != nil {
			return nil, err
		}
		for i := range list.Entries {
			reported[list.Entries[i].key()] = &list.Entries[i]
		}
	}
	found, seen := &listing{}, map[[3]string]bool{}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return reads[name] == nil }) {
		list, err := reads[name]()
		if err != nil {
			return nil, err
		}
		found.environment = list.Environment // the plan's, which is the build's, comes last
		for _, e := range list.Entries {
			if seen[e.key()] {
				continue
			}
			seen[e.key()] = true
			if later := reported[e.key()]; later != nil {
				e = *later
			} else {
				e.unreported = reads[report] != nil
			}
			found.entries = append(found.entries, e)
		}
	}
	return found, nil
}

func readList(name string) (*twisterList, error) {
	if info, err := os.Stat(name); err == nil && info.Size() > maxListBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxListBytes>>20)
	}
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return parseList(name, data)
}

func parseList(name string, data []byte) (*twisterList, error) {
	data = unindent(bytes.TrimPrefix(data, []byte("\ufeff")))
	var list twisterList
	if err := json.Unmarshal(data, &list); err != nil {
		mistake := &yamlfile.Error{File: name, Text: "not Twister's JSON: " + err.Error()}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			mistake.Line = 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		}
		return nil, mistake
	}
	if list.Entries == nil {
		return nil, &yamlfile.Error{File: name, Text: "not Twister's JSON: it has no testsuites"}
	}
	for i, e := range list.Entries {
		if !filepath.IsLocal(e.Name) || !filepath.IsLocal(e.Platform) {
			return nil, &yamlfile.Error{File: name, Text: fmt.Sprintf("testsuite %d needs a plain name and platform, not %q and %q", i+1, e.Name, e.Platform)}
		}
	}
	return &list, nil
}

// unindent drops the spaces that start each line, in place. They are half of
// Twister's files, and the decoder would pass over them twice.
func unindent(data []byte) []byte {
	kept := data[:0]
	for line := range bytes.Lines(data) {
		kept = append(kept, bytes.TrimLeft(line, " ")...)
	}
	return kept
}

var (
	buildReason = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^(cmake )?build (failure|error)|overflow$`) })
	buildStop   = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`ninja: build stopped|Configuring incomplete|make(\[\d+\])?: \*\*\*`)
	})
)

// outcome says how the entry's build went. What an earlier run of the image
// showed counts for nothing. Twister's word that a build failed wins over an
// image in the folder, which is then left from an older build.
func (e *entry) outcome(root, dir string) (Outcome, string) {
	folder := filepath.Join(root, dir)
	image, said := dir != "" && hasImage(folder), e.Status != "None" && e.Status != ""
	switch {
	case e.Status == "filtered":
		return filteredOut, ""
	case e.Status == "skipped" && (!image || buildReason().MatchString(e.Reason)):
		if comment, ok := strings.CutPrefix(e.Reason, "Quarantine: "); ok {
			return BuildQuarantined, comment
		}
		return BuildSkipped, e.Reason
	case (e.Status == "error" || e.Status == "failed") && buildReason().MatchString(e.Reason), e.Status == "error" && !image:
		return BuildFailed, e.Reason
	case !said && dir != "" && buildStopped(folder):
		return BuildFailed, "Build failure"
	case image:
		return Built, ""
	case e.unreported: // a filter on Kconfig or the devicetree applies only once the build has begun
		return filteredOut, ""
	case dir == "":
		return NotBuilt, fmt.Sprintf("its build folder is not in %s; build it, or copy the whole output folder", root)
	}
	return NotBuilt, fmt.Sprintf("%s has no image; let twister --build-only finish, and keep its images", folder)
}

func hasImage(folder string) bool {
	for _, usual := range []string{"zephyr/zephyr.elf", "testbinary", "domains.yaml"} {
		if pathExists(filepath.Join(folder, usual)) {
			return true
		}
	}
	files, _ := os.ReadDir(filepath.Join(folder, "zephyr"))
	return slices.ContainsFunc(files, func(f fs.DirEntry) bool { return isImageName(f.Name()) })
}

// isImageName leaves out the trial links that come before the real one.
func isImageName(name string) bool {
	return slices.Contains([]string{".elf", ".exe", ".hex", ".bin", ".uf2", ".mot", ".s19"}, filepath.Ext(name)) &&
		!strings.HasPrefix(name, "zephyr_pre")
}

// buildStopped reports whether the end of the build log shows a failure.
func buildStopped(folder string) bool {
	log, err := os.Open(filepath.Join(folder, "build.log"))
	if err != nil {
		return false
	}
	defer log.Close()
	tail := make([]byte, 1024)
	size, _ := log.Seek(0, io.SeekEnd)
	n, _ := log.ReadAt(tail, max(0, size-int64(len(tail))))
	return buildStop().Match(tail[:n])
}

// buildFinder finds build folders, whose layout differs between versions of Twister.
type buildFinder struct {
	root    string
	once    sync.Once
	byRunID map[string]string
}

// find returns the build folder relative to the root, or "".
func (b *buildFinder) find(i *Instance) string {
	platform := platformFolder(i.Platform)
	for _, dir := range []string{
		filepath.Join(platform, i.Toolchain, belowParents(i.Path), i.Name),
		filepath.Join(platform, i.Toolchain, i.Name),
		filepath.Join(platform, belowParents(i.Path), i.Name),
		filepath.Join(platform, i.Name),
	} {
		if filepath.IsLocal(dir) && pathExists(filepath.Join(b.root, dir)) {
			return dir
		}
	}
	b.once.Do(b.search)
	return b.byRunID[i.RunID]
}

func platformFolder(platform string) string { return strings.ReplaceAll(platform, "/", "_") }

// search indexes the build folders by the run id that Twister leaves in each.
func (b *buildFinder) search() {
	b.byRunID = map[string]string{}
	_ = fs.WalkDir(os.DirFS(b.root), ".", func(dir string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() {
			return nil // what cannot be read is not found, and its scenario says so
		}
		if id, _ := os.ReadFile(filepath.Join(b.root, dir, "run_id.txt")); len(bytes.TrimSpace(id)) > 0 {
			b.byRunID[string(bytes.TrimSpace(id))] = dir
			return fs.SkipDir
		}
		return nil
	})
}

// belowParents drops the leading ../ steps of a path.
func belowParents(name string) string {
	for strings.HasPrefix(name, "../") {
		name = name[len("../"):]
	}
	return name
}
