package zephyr

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

// The lines between which a board prints its coverage counts.
const (
	CoverageStart = "GCOV_COVERAGE_DUMP_START"
	CoverageEnd   = "GCOV_COVERAGE_DUMP_END"
)

// maxCoverageLine limits one line of a console, which holds one file in hexadecimal.
const maxCoverageLine = 64 << 20

// ReadCoverage calls save for each .gcda file in a console's first coverage
// dump. The name is a path on the machine that built, as the firmware printed
// it. A dump that is missing, damaged or cut short is an error.
func ReadCoverage(console io.Reader, save func(name string, data []byte) error) error {
	lines := bufio.NewScanner(console)
	lines.Buffer(nil, maxCoverageLine)
	started := false
	for lines.Scan() {
		switch line := bytes.TrimSpace(lines.Bytes()); {
		case !started:
			started = bytes.HasSuffix(line, []byte(CoverageStart))
		case bytes.HasSuffix(line, []byte(CoverageEnd)):
			return nil
		case bytes.HasPrefix(line, []byte("*")):
			name, digits, _ := bytes.Cut(line[1:], []byte("<"))
			data, err := hex.AppendDecode(nil, digits)
			// A .gcda file is made of 32-bit words.
			if err != nil || len(data) == 0 || len(data)%4 != 0 {
				return fmt.Errorf("the coverage dump is damaged at %.200q; if the board ran out of memory, raise CONFIG_COVERAGE_GCOV_HEAP_SIZE", line)
			}
			if err := save(string(name), data); err != nil {
				return err
			}
		}
	}
	switch {
	case lines.Err() != nil:
		return fmt.Errorf("read the coverage dump: %w", lines.Err())
	case started:
		return errors.New("the coverage dump was cut short")
	}
	return errors.New("the firmware printed no coverage dump; build it with twister --enable-coverage")
}

// DumpsCoverage reports whether a build's firmware prints a coverage dump once main returns.
func DumpsCoverage(buildDir string) bool {
	return mainSetting(buildDir, "CONFIG_COVERAGE_DUMP") == "y"
}
