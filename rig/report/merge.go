package report

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/evidence"
)

// inputsDir holds a merged folder's copy of each input.
const inputsDir = "inputs"

// Labels say what an input does not say itself.
type Labels struct {
	Target   string   `json:"target,omitempty"`
	Kind     rig.Kind `json:"kind,omitempty"`
	Revision string   `json:"revision,omitempty"`
}

// Input is a run folder or a file, with its labels.
type Input struct {
	Path string `json:"path"`
	Labels
}

// ParseInput reads PATH[,target=T][,kind=K][,revision=R]. Labels that it leaves out are the usual ones.
func ParseInput(text string, usual Labels) (Input, error) {
	in := Input{Path: text}
	for !exists(in.Path) {
		comma := strings.LastIndexByte(in.Path, ',')
		key, value, isLabel := strings.Cut(in.Path[comma+1:], "=")
		if comma < 0 || !isLabel {
			return in, fmt.Errorf("%s does not exist", in.Path)
		}
		label := map[string]*string{"target": &in.Target, "kind": (*string)(&in.Kind), "revision": &in.Revision}[key]
		if label == nil || value == "" || *label != "" {
			return in, fmt.Errorf("%s: bad label %q; give target=NAME, kind=KIND and revision=REV at most once each", text, in.Path[comma+1:])
		}
		*label, in.Path = value, in.Path[:comma]
	}
	if filepath.Base(in.Path) == evidence.ResultsFile && isRunFolder(filepath.Dir(in.Path)) {
		in.Path = filepath.Dir(in.Path)
	}
	if isRunFolder(in.Path) {
		if in.Target != "" || in.Kind != "" {
			return in, fmt.Errorf("%s is a run folder, which records its own targets; give it no target or kind", in.Path)
		}
		usual = Labels{Revision: usual.Revision}
	} else if twister := filepath.Join(in.Path, TwisterFile); exists(twister) {
		in.Path = twister
	} else if results := filepath.Join(in.Path, evidence.ResultsFile); exists(results) {
		in.Path = results
	} else if info, err := os.Stat(in.Path); err != nil || !info.Mode().IsRegular() {
		return in, fmt.Errorf("%s is not a regular file, a run folder or Twister's output; name the files or folders in it", in.Path)
	}
	in.Labels = Labels{cmp.Or(in.Target, usual.Target), cmp.Or(in.Kind, usual.Kind), cmp.Or(in.Revision, usual.Revision)}
	if !slices.Contains([]rig.Kind{"", rig.Host, rig.Simulated, rig.Hardware}, in.Kind) {
		return in, fmt.Errorf("%s: unknown kind %q; use host, simulated or hardware", in.Path, in.Kind)
	}
	return in, nil
}

func isRunFolder(dir string) bool {
	return exists(filepath.Join(dir, evidence.JournalFile)) || exists(filepath.Join(dir, evidence.ManifestFile)) && exists(filepath.Join(dir, evidence.ResultsFile))
}

// IsForeign reports whether a path holds another tool's results, which Merge can read.
func IsForeign(path string) bool {
	head := headOf(path)
	if format := formatOf(head); format != "json" {
		return format != "" || exists(filepath.Join(path, TwisterFile)) && !isRunFolder(path)
	}
	return bytes.Contains(head, []byte(`"testsuites"`))
}

// IsMerged reports whether Merge wrote a folder.
func IsMerged(dir string) bool { return exists(filepath.Join(dir, evidence.MergeFile)) }

// Merge copies the inputs into a new folder, and seals it with their merged
// results. A damaged input becomes a row; an error is a failure to read or write.
func Merge(ctx context.Context, inputs []Input, out string) (*rig.Report, error) {
	sources, err := gather(inputs, out)
	if err != nil {
		return nil, err
	}
	folder, err := evidence.Create(out)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	kept := make([]Input, len(sources))
	for i, s := range sources {
		if kept[i] = s.kept; ctx.Err() != nil {
			return nil, context.Cause(ctx)
		} else if err := s.copyInto(folder); err != nil {
			return nil, rig.Faultf(rig.Capture, "%s is incomplete: copy %s: %v", out, s.from, err)
		}
	}
	report, m := combine(folder.Dir, kept)
	err = errors.Join(evidence.WriteJSON(folder, evidence.MergeFile, kept), folder.Append(&rig.Event{Time: time.Now(), Type: rig.RunFinished}))
	if err == nil {
		err = folder.SealAfter(report, func() error { return write(folder.Dir, report, m) })
	}
	if err != nil {
		return nil, rig.Faultf(rig.Capture, "%s is incomplete: %v", out, err)
	}
	return report, nil
}

// Remerge merges the copies in a merged folder again. It also returns the run folders among them.
func Remerge(dir string) (report *rig.Report, runs []string, err error) {
	kept, err := readMergeFile(dir)
	if err != nil {
		return nil, nil, err
	}
	for _, in := range kept {
		if run := filepath.Join(dir, in.Path); isRunFolder(run) && !IsMerged(run) {
			runs = append(runs, run)
		}
	}
	report, _ = combine(dir, kept)
	return report, runs, nil
}

func readMergeFile(dir string) (kept []Input, err error) {
	name := filepath.Join(dir, evidence.MergeFile)
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(data, &kept) != nil || slices.ContainsFunc(kept, func(in Input) bool { return !filepath.IsLocal(in.Path) }) {
		return nil, fmt.Errorf("%s is damaged", name)
	}
	return kept, nil
}

// source is an input, and the place of its copy. That place follows from the
// content and the labels alone, so neither order nor repeats matter.
type source struct {
	from string
	kept Input
	logs []zephyr.HandlerLog
}

func gather(inputs []Input, out string) (sources []source, err error) {
	for _, in := range inputs {
		if within(out, in.Path) {
			return nil, fmt.Errorf("%s is inside the input %s; give --out another folder", out, in.Path)
		}
		for _, part := range partsOf(in) {
			s, err := identify(part)
			if err != nil {
				return nil, err
			}
			sources = append(sources, s)
		}
	}
	idOf := func(s source) string { return strings.Split(s.kept.Path, "/")[1] }
	slices.SortFunc(sources, func(a, b source) int { return cmp.Compare(a.kept.Path, b.kept.Path) })
	sources = slices.CompactFunc(sources, func(a, b source) bool { return idOf(a) == idOf(b) })
	slices.SortStableFunc(sources, func(a, b source) int { return cmp.Compare(path.Base(a.kept.Path), path.Base(b.kept.Path)) })
	return sources, nil
}

func within(inner, outer string) bool {
	a, _ := filepath.Abs(outer)
	b, _ := filepath.Abs(inner)
	relative, err := filepath.Rel(a, b)
	return err == nil && filepath.IsLocal(relative)
}

// partsOf takes an intact merged folder apart into its own inputs.
func partsOf(in Input) []Input {
	parts, err := readMergeFile(in.Path)
	if err != nil || len(damageIn(in.Path)) > 0 {
		return []Input{in}
	}
	for i := range parts {
		parts[i].Path, parts[i].Revision = filepath.Join(in.Path, parts[i].Path), cmp.Or(parts[i].Revision, in.Revision)
	}
	return parts
}

// damageIn lists the ways in which a sealed run folder has changed.
func damageIn(dir string) []string {
	if !exists(filepath.Join(dir, evidence.ResultsFile)) {
		return nil // it reads as incomplete
	}
	problems, err := evidence.CheckManifest(dir)
	if err != nil {
		return []string{"its manifest cannot be read"}
	}
	return problems
}

func identify(in Input) (s source, err error) {
	content, name, extra := in.Path, fileName(filepath.Base(in.Path)), ""
	if isRunFolder(in.Path) {
		name, extra = "run", strings.Join(damageIn(in.Path), "\n")
		if content = filepath.Join(in.Path, evidence.ResultsFile); !exists(content) {
			content = filepath.Join(in.Path, evidence.JournalFile)
		}
	} else if head := headOf(in.Path); formatOf(head) == "json" {
		if s.logs, extra, err = logsBeside(in.Path, head); err != nil {
			return s, err
		}
	} else if format := formatOf(head); format == "tap" || format == "" {
		extra = name // different programs may print the very same
	}
	sum, err := evidence.HashFile(content)
	id := sha256.Sum256(fmt.Appendf(nil, "%s %q %q", sum, in.Labels, extra))
	return source{in.Path, Input{fmt.Sprintf("%s/%x/%s", inputsDir, id[:6], name), in.Labels}, s.logs}, err
}

// fileName keeps a name as it is, as it names a suite, unless a manifest could not list it.
func fileName(name string) string {
	return strings.NewReplacer("\n", "_", "\r", "_", `\`, "_").Replace(strings.ToValidUTF8(name, "_"))
}

func (s source) copyInto(folder *evidence.Folder) error {
	if !isRunFolder(s.from) {
		return errors.Join(folder.CopyIn(s.kept.Path, s.from, math.MaxInt64), s.copyLogs(folder))
	}
	return fs.WalkDir(os.DirFS(s.from), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case name == evidence.WorkDir && entry.IsDir():
			return fs.SkipDir
		case entry.Type().IsRegular():
			err = folder.CopyIn(path.Join(s.kept.Path, name), filepath.Join(s.from, name), math.MaxInt64)
		}
		return err
	})
}

// combine reads the copies in a merged folder.
func combine(dir string, kept []Input) (*rig.Report, *matrix) {
	parts := make([]*part, len(kept))
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i, in := range kept {
		readers.Go(func() error {
			parts[i] = readPart(dir, in)
			return nil
		})
	}
	_ = readers.Wait() // damage is a row
	slices.SortStableFunc(parts, func(a, b *part) int { return a.runs[0].Started.Compare(b.runs[0].Started) })
	var runs []rig.Run
	total := 0
	for _, p := range parts {
		total += len(p.rows) + p.outcome.Len()
	}
	all := make([]rig.Result, 0, total)
	for _, p := range parts {
		all = p.moveRows(all)
		for i := range p.runs {
			if slices.ContainsFunc(runs, func(r rig.Run) bool { return r.ID == p.runs[i].ID }) { // as a run and a damaged copy of it have
				p.rename(i, p.runs[i].ID+"+"+p.id)
			}
		}
		runs = append(runs, p.runs...)
	}
	lineUp(all)
	report := rig.NewReport(runs, all)
	caveats := caveatsOf(report)
	report.Sweep = &rig.Sweep{Complete: len(caveats) == 0, Caveats: caveats}
	m := matrixOf(report.Results)
	report.Findings = m.findings(report)
	return report, m
}

// headOf returns the start of a file, or nothing if it cannot be read.
func headOf(name string) []byte {
	f, err := os.Open(name)
	if err != nil {
		return nil
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, 64<<10))
	return head
}
