package firmware

import (
	"fmt"
	"strings"
)

// Identity is what planning needs to know of firmware.
type Identity struct {
	// Platform is the board that it was built for, or "" if that is unknown.
	Platform string
	// RunID is what ztest prints before its final line, if the build has one.
	RunID string
	// Native is the program to run, if the firmware runs on the host.
	Native string
}

// Firmware is all that one flash puts on a board: an image file, or the images
// of a Zephyr build.
type Firmware struct {
	Path string
	Identity
	// ELF is the file with the main image's symbols, or "".
	ELF string
	// Parts are in flash order. Native firmware has none.
	Parts []Part
	// Hashes maps the path of each image to its SHA-256. A native program is hashed by whoever starts it.
	Hashes map[string]string
}

// Part is one image, with what its build says of how to flash it.
type Part struct {
	Image *Image
	// Domain is the image's name in a sysbuild.
	Domain   string
	Platform string
	// Build is the Zephyr build folder. The fields below come from it.
	Build string
	// Files are the build's outputs that exist, by format.
	Files map[Format]string
	// Runner is the build's default flash runner.
	Runner string
	// Args holds the arguments of each runner.
	Args map[string][]string
	// BoardDir is the board's folder on the machine that built it.
	BoardDir string
	// Search lists OpenOCD's script folders on that machine.
	Search []string
}

// Size is the number of bytes in all the images.
func (f *Firmware) Size() int {
	size := 0
	for _, p := range f.Parts {
		size += p.Image.Size()
	}
	return size
}

// Fits refuses firmware that was built for a board other than platform.
// Firmware or a board of unknown platform fits.
func (f *Firmware) Fits(platform string) error {
	if f.Platform == "" || platform == "" || SamePlatform(f.Platform, platform) {
		return nil
	}
	return fmt.Errorf("%s was built for %s, not %s; build it for that board or choose another", f.Path, f.Platform, platform)
}

// SamePlatform reports whether two spellings name one Zephyr board target. A
// spelling may leave out the revision or the SoC, and may join its words with
// underscores, as Zephyr did before 3.7.
func SamePlatform(a, b string) bool {
	if a == b {
		return true
	}
	x, y := parsePlatform(a), parsePlatform(b)
	if x.revision != "" && y.revision != "" && x.revision != y.revision {
		return false
	}
	return x.full == y.full || x.full == y.withoutSoC || x.withoutSoC == y.full
}

type platform struct{ full, withoutSoC, revision string }

// parsePlatform reads BOARD[@REVISION][/SOC[/VARIANT...]].
func parsePlatform(text string) platform {
	board, qualifiers, _ := strings.Cut(strings.ToLower(text), "/")
	board, revision, _ := strings.Cut(board, "@")
	_, variant, _ := strings.Cut(qualifiers, "/")
	join := func(rest string) string {
		return strings.Join(strings.FieldsFunc(board+"/"+rest, func(r rune) bool { return r == '/' }), "_")
	}
	// Revision 1 is 1.0 and 1.0.0.
	return platform{join(qualifiers), join(variant), strings.TrimSuffix(strings.TrimSuffix(revision, ".0"), ".0")}
}
