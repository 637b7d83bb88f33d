// Package firmware reads firmware images, and names places in them.
package firmware

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Limits on an image. MaxBytes holds for its file, and for the bytes that it loads.
const (
	MaxBytes    = 256 << 20
	MaxSegments = 4096
)

// Format is a kind of image file.
type Format string

const (
	ELF   Format = "elf"
	Hex   Format = "hex"
	SRec  Format = "srec"
	UF2   Format = "uf2"
	DfuSe Format = "dfuse"
	DFU   Format = "dfu"
	Raw   Format = "raw"
)

type format struct {
	name       Format
	extensions []string
	looksLike  func(file []byte) bool
	parse      func(image *Image, file []byte) error
}

// formats is searched by content first. An extension counts only when no
// content matches, so that a damaged file is refused and not taken as raw.
func formats() []format {
	return []format{
		{ELF, []string{".elf", ".axf", ".out"}, startsWith(elfMagic), parseELF},
		{UF2, []string{".uf2"}, startsWith(uf2Magic), parseUF2},
		{DfuSe, nil, startsWith(dfuSeMagic), parseDfuSe},
		{DFU, []string{".dfu"}, hasDFUSuffix, parseDFU},
		{Hex, []string{".hex", ".ihex", ".ihx"}, startsWithRecord(":"), parseHex},
		{SRec, []string{".srec", ".s19", ".s28", ".s37", ".mot"}, startsWithRecord("S"), parseSRec},
		{Raw, []string{".bin", ".img", ".raw"}, func([]byte) bool { return false }, parseRaw},
	}
}

func startsWith(magic string) func([]byte) bool {
	return func(file []byte) bool { return bytes.HasPrefix(file, []byte(magic)) }
}

// Segment is a run of bytes and the address that they load at.
type Segment struct {
	Address uint64
	Data    []byte
	// Bank tells apart the targets of one file: a UF2 family, or a DfuSe
	// alternate setting. It is 0 in other formats.
	Bank uint32
}

// End is the first address past the segment.
func (s Segment) End() uint64 { return s.Address + uint64(len(s.Data)) }

// Image is a checked image file.
type Image struct {
	Path   string
	Format Format
	SHA256 string // of the file
	// Segments are in order of bank and address, with adjacent ranges joined.
	// None is empty, and none overlaps another in its bank.
	Segments []Segment
	// Unplaced is true when the file holds no address and none was given. Its
	// one segment is then at 0.
	Unplaced bool

	Machine Machine   // of an ELF file
	USB     *USBMatch // of a DFU or DfuSe file
	Blocks  []byte    // a UF2 file as it is
	MCUboot []MCUboot // one for each segment that starts with such a header

	added []byte // what add was given, in order
}

// Size is the number of bytes that the image loads.
func (m *Image) Size() int {
	size := 0
	for _, s := range m.Segments {
		size += len(s.Data)
	}
	return size
}

// Banks lists the banks that the segments are in.
func (m *Image) Banks() []uint32 {
	var banks []uint32
	for _, s := range m.Segments {
		banks = append(banks, s.Bank)
	}
	return slices.Compact(banks)
}

// ReadImage reads and checks an image file. An address, which may be nil,
// places a file that holds none.
func ReadImage(path string, address *uint64) (*Image, error) {
	file, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return ParseImage(path, file, address)
}

func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: not a plain file; name an image file", path)
	case info.Size() > MaxBytes:
		return nil, fmt.Errorf("%s: the file is over the limit of %d MiB", path, MaxBytes>>20)
	}
	return os.ReadFile(path)
}

// ParseImage is ReadImage for bytes in memory, which the image may keep.
func ParseImage(path string, file []byte, address *uint64) (*Image, error) {
	image, digest := &Image{Path: path}, make(chan string, 1)
	go func() { digest <- Digest(file) }()
	err := image.parse(file, address)
	if image.SHA256 = <-digest; err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return image, nil
}

func (m *Image) parse(file []byte, address *uint64) error {
	if len(file) == 0 {
		return errors.New("the file is empty; build or copy it again")
	}
	all, extension := formats(), strings.ToLower(filepath.Ext(m.Path))
	i := slices.IndexFunc(all, func(f format) bool { return f.looksLike(file) })
	if i < 0 {
		i = slices.IndexFunc(all, func(f format) bool {
			return slices.Contains(f.extensions, extension) || f.name == Raw && address != nil
		})
	}
	if bytes.HasPrefix(file, []byte("version https://git-lfs")) {
		return errors.New("this is a Git LFS pointer, not an image; run git lfs pull")
	}
	if i < 0 {
		return errors.New("not an ELF, Intel HEX, S-record, UF2 or DFU file; if it is a raw image, name it .bin or give its address")
	}
	if m.Format = all[i].name; m.Format == Hex || m.Format == SRec || m.Format == UF2 {
		m.added = make([]byte, 0, len(file)/2)
	}
	if err := all[i].parse(m, file); err != nil {
		return fmt.Errorf("damaged %s image: %w; build or copy it again", m.Format, err)
	}
	if address != nil {
		if !m.Unplaced {
			return fmt.Errorf("a %s image holds its own addresses; leave the address out", m.Format)
		}
		m.Segments[0].Address, m.Unplaced = *address, false
	}
	var err error
	if m.Segments, err = Join(m.Segments); err != nil {
		return err
	}
	if len(m.Segments) == 0 {
		return fmt.Errorf("this %s image loads nothing", m.Format)
	}
	if len(m.Segments) > MaxSegments {
		return fmt.Errorf("it has over the limit of %d separate ranges; fill its gaps, as objcopy --gap-fill does", MaxSegments)
	}
	return m.checkMCUboot()
}

func parseRaw(image *Image, file []byte) error {
	image.Segments, image.Unplaced = []Segment{{Data: file}}, true
	return nil
}

// add copies bytes into the image.
func (m *Image) add(bank uint32, address uint64, data []byte) {
	m.added = append(m.added, data...)
	start := len(m.added) - len(data)
	if n := len(m.Segments); n > 0 && m.Segments[n-1].Bank == bank && m.Segments[n-1].End() == address {
		last := &m.Segments[n-1]
		last.Data = m.added[start-len(last.Data):]
	} else if len(data) > 0 {
		m.Segments = append(m.Segments, Segment{address, m.added[start:], bank})
	}
}

// Join sorts segments and joins those that touch. It refuses an overlap, and
// leaves its argument as it was.
func Join(segments []Segment) ([]Segment, error) {
	sorted := slices.SortedFunc(slices.Values(segments), func(a, b Segment) int {
		return cmp.Or(cmp.Compare(a.Bank, b.Bank), cmp.Compare(a.Address, b.Address))
	})
	var joined []Segment
	for _, s := range sorted {
		last := len(joined) - 1
		switch {
		case len(s.Data) == 0:
		case s.End() < s.Address:
			return nil, fmt.Errorf("the bytes at %#x run past the end of the address space", s.Address)
		case last < 0 || joined[last].Bank != s.Bank || joined[last].End() < s.Address:
			s.Data = slices.Clip(s.Data)
			joined = append(joined, s)
		case joined[last].End() == s.Address:
			joined[last].Data = append(joined[last].Data, s.Data...)
		default:
			return nil, fmt.Errorf("two ranges overlap from %#x to %#x; check the partition layout, or how the images were merged",
				s.Address, min(s.End(), joined[last].End()))
		}
	}
	return joined, nil
}

// Pad widens sorted segments to whole units of size bytes, filled as erased
// flash is. Segments that then meet become one, whatever their banks.
func Pad(segments []Segment, size uint64) []Segment {
	var padded []Segment
	for _, s := range segments {
		start := s.Address - s.Address%size
		if len(padded) == 0 || padded[len(padded)-1].End() < start {
			padded = append(padded, Segment{Address: start, Bank: s.Bank})
		}
		p := &padded[len(padded)-1]
		end := (s.End() + size - 1) / size * size
		p.Data = append(p.Data, bytes.Repeat([]byte{0xff}, int(end-p.End()))...)
		copy(p.Data[s.Address-p.Address:], s.Data)
	}
	return padded
}

// Digest is the SHA-256 of data, in hex.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
