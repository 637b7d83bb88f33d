package report

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"hilrig/rig"
)

// The reports of a run folder.
const (
	JUnitFile    = "junit.xml"
	HTMLFile     = "report.html"
	MarkdownFile = "summary.md"
	CSVFile      = "results.csv"
)

// Write puts the reports into a run folder that is not yet sealed.
func Write(dir string, report *rig.Report) error { return write(dir, report, matrixOf(report.Results)) }

func write(dir string, report *rig.Report, m *matrix) error {
	var writers errgroup.Group
	for name, writer := range map[string]func(io.Writer, *rig.Report) error{
		JUnitFile:    WriteJUnit,
		MarkdownFile: WriteMarkdown,
		CSVFile:      WriteCSV,
		HTMLFile:     func(w io.Writer, report *rig.Report) error { return writeHTML(w, dir, report, m) },
	} {
		writers.Go(func() error {
			f, err := os.Create(filepath.Join(dir, name))
			if err != nil {
				return err
			}
			return errors.Join(writer(f, report), f.Close())
		})
	}
	return writers.Wait()
}
