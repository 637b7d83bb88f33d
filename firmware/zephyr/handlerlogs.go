package zephyr

import (
	"os"
	"path/filepath"
)

// HandlerLog is the console output that Twister kept of a scenario which it passed.
type HandlerLog struct {
	// Scenario is its place among the testsuites of twister.json, from 0.
	Scenario int `json:"scenario"`
	// Path is relative to the folder of twister.json.
	Path string `json:"path"`
	// Harness is "" if the definition was not found, and then the other two are unknown.
	Harness      string `json:"harness,omitempty"`
	IgnoreFaults bool   `json:"ignore_faults,omitempty"`
	ExpectReboot bool   `json:"expect_reboot,omitempty"`
}

// HandlerLogs finds them in the build folders beside a twister.json.
func HandlerLogs(report string) (logs []HandlerLog, err error) {
	if report, err = filepath.Abs(report); err != nil {
		return nil, err
	}
	list, err := readList(report)
	if err != nil {
		return nil, err
	}
	root := filepath.Dir(report)
	folders, sources := &buildFinder{root: root}, &sourceFinder{root: root, builtRoot: list.Environment.Options.Outdir}
	for i := range list.Entries {
		e := &list.Entries[i]
		// Without its platform's folder, the search would walk all that lies beside a lone file.
		if e.Status != "passed" || !pathExists(filepath.Join(root, platformFolder(e.Platform))) {
			continue
		}
		dir := folders.find(&e.Instance)
		log := HandlerLog{Scenario: i, Path: filepath.Join(dir, "handler.log")}
		if info, err := os.Stat(filepath.Join(root, log.Path)); dir == "" || err != nil || !info.Mode().IsRegular() {
			continue
		}
		if sources.builtBase == "" {
			sources.traits(filepath.Join(root, dir), e.Platform) // notes where Zephyr was
		}
		if d, err := sources.definition(&e.Instance, sources.zephyrBase()); err == nil {
			log.Harness, log.IgnoreFaults, log.ExpectReboot = d.Harness, d.IgnoreFaults, d.ExpectReboot
		}
		logs = append(logs, log)
	}
	return logs, nil
}
