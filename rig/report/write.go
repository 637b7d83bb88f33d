package report

import (
	"errors"
	"os"
	"path/filepath"

	"hilrig/rig"
)

// The reports of a run folder.
const (
	JUnitFile = "junit.xml"
	HTMLFile  = "report.html"
)

// Write puts the reports into a run folder that is not yet sealed.
func Write(dir string, report *rig.Report) error {
	f, err := os.Create(filepath.Join(dir, JUnitFile))
	if err != nil {
		return err
	}
	return errors.Join(WriteJUnit(f, report), f.Close())
}
