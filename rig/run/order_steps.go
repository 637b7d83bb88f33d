package run

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"hilrig/firmware"
	"hilrig/firmware/zephyr"
	"hilrig/rig"
	"hilrig/rig/control"
	"hilrig/rig/evidence"
	"hilrig/rig/plan"
)

// orderSteps puts a job's steps into its order, and their firmware into images.
func (r *runner) orderSteps(o *Order, j *job, images Images) (err error) {
	if err := walk(j.suite.Script, onlyActions); err != nil {
		return err
	}
	if o.Script, err = copyScript(j.suite.Script); err != nil {
		return err
	}
	o.Seed = r.Seed
	return walk(o.Script, func(step *plan.Step) error {
		if step.Flash == nil {
			return nil
		} else if len(step.Needs) > 0 {
			return rig.Faultf(rig.MissingPrerequisite, "%s: in a lab, firmware is sent before the steps start, so its path cannot use ${%s}", step.Where, step.Needs[0])
		}
		path := j.suite.FillAction(step.Action, j.vars).Flash.Firmware
		f, err := zephyr.Load(path, zephyr.Options{Address: step.Flash.Address})
		if errors.Is(err, fs.ErrNotExist) {
			return rig.Faultf(rig.MissingPrerequisite, "there is no firmware %s; build it first", path)
		} else if err != nil {
			return err
		}
		step.Flash.Firmware = fmt.Sprintf("%d-%s", len(images), evidence.FileName(filepath.Base(path)))
		images[step.Flash.Firmware] = f
		hashes := maps.Clone(f.Hashes)
		maps.Copy(hashes, j.Hashes)
		j.Hashes = hashes
		return nil
	})
}

func (images Images) load(name string, _ zephyr.Options) (*firmware.Firmware, error) {
	if f := images[filepath.Base(name)]; f != nil {
		return f, nil
	}
	return nil, errors.New("an agent flashes only the firmware that came with the job")
}

func onlyActions(step *plan.Step) error {
	if step.Run != nil || step.Kill != "" || step.Call != nil || step.Flash == nil && NamesFile(step.Action) {
		return rig.Faultf(rig.MissingPrerequisite, "%s: an agent runs no program and reads no file for a job; drive the lab's boards from a run suite, which stays on the client", step.Where)
	}
	return nil
}

// NamesFile reports whether an action would read or write a file of the controller's machine.
func NamesFile(a control.Action) bool {
	return slices.ContainsFunc(a.Texts(control.PathText), func(path string) bool { return path != "" })
}

// checkScript holds a script to the rules of a profile, since another machine made it.
func (o *Order) checkScript() error {
	script, err := copyScript(o.Script)
	if err == nil {
		err = walk(script, onlyActions)
	}
	if err != nil {
		return err
	} else if len(script.Programs) > 0 {
		return onlyActions(&plan.Step{Run: &plan.Program{}, Where: o.Job.Suite})
	}
	s := &plan.Suite{Name: o.Job.Suite, Boards: map[string]plan.Want{}}
	for role := range o.Wants {
		s.Boards[role] = plan.Want{}
	}
	s.Board = o.Wants[""].Name
	return s.UseScript(script, o.Values)
}

func copyScript(script *plan.Script) (copied *plan.Script, err error) {
	text, err := json.Marshal(script)
	if err == nil {
		err = json.Unmarshal(text, &copied)
	}
	return copied, err
}

// takeValues gives the order those values that it may use.
func (o *Order) takeValues(all plan.Vars) error {
	text, err := json.Marshal(o)
	o.Values = maps.Clone(all)
	maps.DeleteFunc(o.Values, func(name, _ string) bool { return !bytes.Contains(text, []byte(name)) })
	return err
}

// walk visits every step that can run.
func walk(script *plan.Script, visit func(*plan.Step) error) error {
	cases := [][]plan.Step{script.Setup}
	for i, c := range script.Cases {
		if c.Fault == nil {
			cases = append(cases, script.Cases[i:i+1])
		}
	}
	return walkSteps(visit, append(cases, script.Finally)...)
}

func walkSteps(visit func(*plan.Step) error, lists ...[]plan.Step) error {
	for _, steps := range lists {
		for i := range steps {
			step := &steps[i]
			inner := [][]plan.Step{step.Steps}
			if step.Repeat != nil {
				inner = append(inner, step.Repeat.Steps)
			}
			if step.Inject != nil {
				inner = append(inner, step.Inject.During, step.Inject.Fault)
			}
			if err := visit(step); err != nil {
				return err
			} else if err := walkSteps(visit, inner...); err != nil {
				return err
			}
		}
	}
	return nil
}
