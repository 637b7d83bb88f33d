// Package qualify tests one unit at a time against limits, and keeps a
// certificate of each test. A test is an ordinary run, so the judge gives every
// verdict and rig verify checks it.
package qualify

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"hilrig/firmware/zephyr"
	"hilrig/profiles"
	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/control"
	"hilrig/rig/plan"
	"hilrig/rig/run"
)

// DefaultProfile is the shipped profile.
const DefaultProfile = "qualify"

// ReadyParam is the parameter that holds what a unit prints once it is up.
const ReadyParam = "ready"

// Recipe says how units are tested.
type Recipe struct {
	Bench, Board      string
	Firmware, Profile string
	Address           *uint64
	// Limits is a path, or "" for DefaultLimits if that is there.
	Limits string
	Set    map[string]string
	// Manual holds questions to add to those of the limits file.
	Manual []string
	// Golden drafts the limits file, with Margin percent of room, in place of reading it.
	Golden bool
	Margin float64
}

// Method is what a record says of its recipe. The tests of a batch share one.
type Method struct {
	Platform string `json:"platform"`
	Images   []File `json:"images"`
	Profile  File   `json:"profile"`
	Limits   File   `json:"limits,omitzero"`
	// Settings are the parameters that were given, with secrets masked.
	Settings plan.Vars `json:"settings,omitempty"`
	Manual   []string  `json:"manual,omitempty"`
}

// File names a file by its content too.
type File struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

func fileOf(path string, content []byte) File {
	return File{filepath.Base(path), fmt.Sprintf("%x", sha256.Sum256(content))}
}

// differs names the first part in which two methods differ, or returns "".
func (m Method) differs(other Method) string {
	switch {
	case m.Platform != other.Platform:
		return "platform"
	case !slices.EqualFunc(m.Images, other.Images, func(a, b File) bool { return a.SHA256 == b.SHA256 }):
		return "firmware"
	case m.Profile.SHA256 != other.Profile.SHA256:
		return "profile"
	case m.Limits.SHA256 != other.Limits.SHA256:
		return "limits file"
	case !maps.Equal(m.Settings, other.Settings):
		return "--ready or --set"
	case !slices.Equal(m.Manual, other.Manual):
		return "--manual"
	}
	return ""
}

// setup is a recipe, read and fitted to the bench for one test.
type setup struct {
	Method
	bench      *bench.Bench
	board      *bench.Board
	plan       *plan.Plan
	main       *plan.Suite // the one that flashes the unit and identifies it
	limits     *limits
	limitsText []byte
	checks     []*check
}

// LimitsPath is the file that the recipe reads or drafts.
func (r Recipe) LimitsPath() string { return cmp.Or(r.Limits, DefaultLimits) }

// load reads every file anew, and touches no device.
func (r Recipe) load(serial string) (s *setup, err error) {
	s = &setup{limits: &limits{}}
	if s.bench, err = bench.Load(r.Bench); err != nil {
		return nil, err
	} else if s.board, err = s.bench.Board(r.Board); err != nil {
		return nil, err
	}
	s.Platform = s.board.Platform
	for _, step := range []func(*setup) error{r.loadLimits, func(s *setup) error { return r.loadPlan(s, serial) }, r.loadImages, (*setup).fit} {
		if err := step(s); err != nil {
			return nil, err
		}
	}
	return s, run.CheckBench(s.plan, control.New(s.bench))
}

func (r Recipe) loadLimits(s *setup) error {
	path := r.LimitsPath()
	text, err := os.ReadFile(path)
	switch absent := errors.Is(err, fs.ErrNotExist); {
	case r.Golden && !absent:
		return fmt.Errorf("%s is there already, and --golden replaces none; move it away, or name a new file with --limits", path)
	case r.Golden:
		_, err = os.Stat(filepath.Dir(path))
		return err
	case absent && r.Limits == "":
		// Passing over one that was saved under a near name would hold the unit to no limit.
		if near, _ := filepath.Glob("[Ll][Ii][Mm][Ii][Tt][Ss].[Yy]*"); len(near) > 0 {
			return fmt.Errorf("there is a %s but no %s; rename it, or name it with --limits", near[0], path)
		}
		return nil
	case absent:
		return fmt.Errorf("there is no limits file %s; draft one with --golden", path)
	case err != nil:
		return err
	}
	if s.limits, err = parseLimits(path, text); err != nil {
		return err
	}
	s.Limits, s.limitsText = fileOf(path, text), text
	return s.limits.fits(s.Platform)
}

func (r Recipe) loadPlan(s *setup, serial string) error {
	set, err := s.limits.settings(r.Set)
	if err != nil {
		return err
	}
	image, err := filepath.Abs(r.Firmware)
	if err != nil {
		return err
	}
	supply := plan.Vars{"firmware": image, "board": s.board.Name, "platform": s.Platform, "serial": serial}
	for name := range supply {
		if _, given := set[name]; given {
			return fmt.Errorf("%s cannot be set as a parameter, since rig qualify gives it its value", name)
		}
	}
	if radios := slices.Collect(maps.Keys(s.bench.Radios)); len(radios) == 1 && set["radio"] == "" && r.Profile == DefaultProfile {
		supply["radio"] = radios[0]
	}
	if s.plan, err = plan.Load(r.Profile, plan.Options{Set: set, Supply: supply}); err != nil && len(s.limits.Set) > 0 {
		return fmt.Errorf("%w (%s sets parameters too)", err, r.LimitsPath())
	} else if err != nil {
		return err
	}
	text, shipped := profiles.Read(r.Profile)
	if !shipped {
		text, err = os.ReadFile(r.Profile)
	}
	s.Profile, s.Settings, s.Manual = fileOf(r.Profile, text), plan.Vars(set).Masked(), s.limits.questions(r.Manual)
	s.plan.Jobs = 1
	return err
}

// loadImages finds the suite that runs the firmware, and makes sure that the firmware can be flashed.
func (r Recipe) loadImages(s *setup) error {
	given := &plan.Suite{Firmware: "${firmware}"}
	path, err := given.FirmwarePath(s.plan.Params)
	if err != nil {
		return err
	} else if path == "" {
		return fmt.Errorf("there is no firmware %s", r.Firmware)
	}
	f, err := zephyr.Load(path, zephyr.Options{Address: r.Address})
	if err != nil {
		return err
	} else if f.Native != "" {
		return fmt.Errorf("%s runs on the host, and cannot be flashed to a unit", r.Firmware)
	} else if err := f.Fits(s.Platform); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(f.Hashes)) {
		s.Images = append(s.Images, File{filepath.Base(name), f.Hashes[name]})
	}
	// An image that changes between here and the flash would get a false certificate.
	s.plan.Inputs = append(s.plan.Inputs, slices.Sorted(maps.Keys(f.Hashes))...)
	for _, suite := range s.plan.Suites {
		if suite.Firmware == given.Firmware {
			if suite.Address = cmp.Or(r.Address, suite.Address); s.main == nil && suite.Script != nil && len(suite.Boards) == 0 {
				s.main = suite
			}
		}
	}
	if s.main == nil {
		return fmt.Errorf("%s has no suite of steps for one board with firmware: ${firmware}, so nothing would test that image", r.Profile)
	} else if s.board.Console == nil || s.board.Flash == nil {
		return rig.Faultf(rig.MissingPrerequisite, "%s needs both a console and a flash key in the bench file to qualify units", s.board.Name)
	}
	return nil
}
