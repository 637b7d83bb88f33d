package qualify

import (
	"bytes"
	_ "embed" // for the style sheet
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"hilrig/rig"
	"hilrig/rig/evidence"
	"hilrig/rig/report"
)

//go:embed certificate.css
var certificateStyle string

// The page names the manifest, and the manifest covers the record, which has
// the page's hash. So that hash is taken while the page's field holds zeros.
const (
	manifestField = `<code id="manifest">`
	noManifest    = "0000000000000000000000000000000000000000000000000000000000000000"
)

func swapManifest(page []byte, from, to string) []byte {
	return bytes.Replace(page, []byte(manifestField+from), []byte(manifestField+to), 1)
}

// issue writes the page of a run that has been sealed.
func issue(r *Record, page []byte) error {
	sum, err := evidence.HashFile(filepath.Join(r.Dir, runDir, evidence.ManifestFile))
	if err != nil {
		return err
	}
	return renameio.WriteFile(r.PagePath(), swapManifest(page, noManifest, sum), 0o666, renameio.WithTempDir(r.Dir))
}

// RunFolder returns the run behind a test's folder or its page. Any other path comes back as it is.
func RunFolder(path string) string {
	dir := path
	if filepath.Base(path) == pageFile {
		dir = filepath.Dir(path)
	}
	if _, err := os.Stat(filepath.Join(dir, runDir, evidence.CertificateFile)); err != nil {
		return path
	}
	return filepath.Join(dir, runDir)
}

// Audit checks that the page beside a run folder is the one that was issued
// for it, and describes the certificate. It returns nothing for a run that has none.
func Audit(run string) (description string, problems []string) {
	r, err := readRecord(run)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", []string{err.Error()}
	}
	sum, err := evidence.HashFile(filepath.Join(run, evidence.ManifestFile))
	if err != nil {
		return "", []string{err.Error()}
	}
	description = fmt.Sprintf("Unit %s, test %d: %s. Its certificate must show the manifest %s.", r.Serial, r.Test, r.Headline(), sum)
	switch page, err := os.ReadFile(r.PagePath()); {
	case errors.Is(err, fs.ErrNotExist): // the run was copied without it
	case err != nil:
		problems = []string{err.Error()}
	case !bytes.Contains(page, []byte(manifestField+sum)) || fileOf("", swapManifest(page, sum, noManifest)).SHA256 != r.Page:
		problems = []string{pageFile + " is not the page that was issued for this run"}
	}
	return description, problems
}

// certificate lays out the printable page. earlier are the unit's other records.
func certificate(r *Record, earlier []*Record) []byte {
	var out bytes.Buffer
	p := sheet{report.NewPage(&out, fmt.Sprintf("%s: %s, test %d", r.Headline(), r.Serial, r.Test), certificateStyle, ""), r}
	p.HTML(`<main><header><div><p class="kind">Board qualification · %s</p><h1>%s</h1><p class="soft">%s</p></div>`, r.Title(), r.Serial, r.Platform)
	p.HTML(`<p class="stamp %s"><span aria-hidden="true">%s</span> %s</p></header>`, string(r.Tone()), report.Sign(r.Tone()), r.Headline())
	p.notices()
	p.facts()
	p.checks()
	p.untested()
	p.history(earlier)
	p.provenance()
	p.HTML(`<footer><p>Signature</p><p>Date</p></footer></main>`)
	_ = p.Close() // a buffer takes anything
	return out.Bytes()
}

type sheet struct {
	*report.Page
	r *Record
}

func (p sheet) notices() {
	r := p.r
	notice := func(tone rig.Status, lead, text string) {
		p.HTML(`<p class="notice %s"><b>%s</b> %s</p>`, string(tone), lead, text)
	}
	if cause := r.Cause(); cause.Name != "" {
		notice(r.Tone(), cause.Name+":", cause.Detail)
	}
	switch r.Purpose {
	case ForLimits:
		notice(rig.Skip, "Golden unit.", "It was measured in order to draft limits, and was held to none.")
	case ForFixture:
		notice(rig.Skip, "Known-good unit.", "It was used to test the fixture, and is no part of the batch's yield.")
	}
	if r.Kind != rig.Hardware {
		notice(rig.Skip, "Emulated unit.", "This page says nothing of physical hardware.")
	}
	if r.Relabelled != "" {
		notice(rig.Blocked, "Relabelled by the operator:", r.Relabelled+".")
	}
}

func (p sheet) facts() {
	r := p.r
	p.HTML(`<dl class="facts pairs">`)
	p.Fact("Tested", r.When())
	p.Fact("Operator", r.Operator)
	p.Fact("Hardware id", r.Hardware.ID)
	p.Fact("Batch", r.Batch)
	p.Fact("Fixture", r.Board+" on "+r.Host.Name)
	p.Fact("Test number", strconv.Itoa(r.Test))
	p.HTML(`</dl>`)
}

func (p sheet) checks() {
	p.HTML(`<h2>Checks</h2><table><thead><tr><th>Check</th><th>Result</th><th>Observed</th><th class="number">Measured</th><th class="number">Limit</th></tr></thead>`)
	for _, c := range p.r.Checks {
		if c.Status == rig.Skip {
			continue
		}
		rows, described := len(c.Measurements), c.Remark() != "" || len(c.Measurements) == 0
		if described {
			rows++
		}
		p.HTML(`<tbody><tr><th scope="rowgroup" rowspan="%s">%s</th><td rowspan="%s">`, strconv.Itoa(rows), c.Name, strconv.Itoa(rows))
		if p.Badge(c.Status, c.Word()); described {
			p.HTML(`</td><td colspan="3" class="detail">%s</td></tr>`, c.Detail)
		} else {
			p.HTML(`</td>`)
		}
		for i, m := range c.Measurements {
			if i > 0 || described {
				p.HTML(`<tr>`)
			}
			if p.HTML(`<td>%s</td>`, m.Name); m.Outside() {
				p.HTML(`<td class="number fail outside">%s %s</td>`, report.Sign(rig.Fail), m.Reading())
			} else {
				p.HTML(`<td class="number">%s</td>`, m.Reading())
			}
			p.HTML(`<td class="number">%s</td></tr>`, m.Limit())
		}
		p.HTML(`</tbody>`)
	}
	p.HTML(`</table>`)
}

func (p sheet) untested() {
	skipped := slices.DeleteFunc(slices.Clone(p.r.Checks), func(c Check) bool { return c.Status != rig.Skip })
	if len(skipped)+len(p.r.Caveats) == 0 {
		return
	}
	p.HTML(`<h2>Not tested</h2><dl class="facts" id="untested">`)
	for _, c := range skipped {
		p.HTML(`<dt>%s</dt><dd>%s</dd>`, c.Name, c.Detail)
	}
	for _, caveat := range p.r.Caveats {
		p.Fact("note", caveat)
	}
	p.HTML(`</dl>`)
}

func (p sheet) history(earlier []*Record) {
	if p.r.Test == 1 {
		return
	}
	p.HTML(`<h2>Earlier tests of this serial number</h2><dl class="facts" id="earlier">`)
	for n := 1; n < p.r.Test; n++ {
		text := "no record: it was cut off, or has been moved"
		if at := slices.IndexFunc(earlier, func(r *Record) bool { return r.Test == n }); at >= 0 {
			r := earlier[at]
			if text = r.Headline(); r.Cause().Name != "" {
				text += " at " + r.Cause().Name
			}
			text += ", " + r.When() + ", by " + r.Operator
		}
		p.Fact(fmt.Sprint("Test ", n), text)
	}
	p.HTML(`</dl>`)
}

func (p sheet) provenance() {
	r := p.r
	p.HTML(`<h2>Traceability</h2><dl class="facts">`)
	file := func(role string, f File) {
		p.HTML(`<dt>%s</dt><dd>%s <code>%s</code></dd>`, role, f.Name, f.SHA256)
	}
	for _, image := range r.Images {
		file("Image", image)
	}
	if r.Limits.Name != "" {
		file("Limits", r.Limits)
	} else {
		p.Fact("Limits", "no limits file")
	}
	file("Profile", r.Profile)
	var settings []string
	for _, name := range slices.Sorted(maps.Keys(r.Settings)) {
		settings = append(settings, name+"="+scalar(r.Settings[name]))
	}
	p.Fact("Settings", strings.Join(settings, ", "))
	p.HTML(`<dt>Manifest</dt><dd>run %s, by rig %s `+manifestField+noManifest+`</code></dd></dl>`, r.Run, r.Host.Rig)
	p.HTML(`<p class="soft small">Hashes are SHA-256. <code>rig verify certificate.html</code> checks this page and the evidence behind it.</p>`)
}
