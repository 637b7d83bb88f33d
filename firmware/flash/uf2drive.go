package flash

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"

	"hilrig/firmware"
)

const sectorSize = firmware.UF2BlockSize

// uf2Drive is what rig needs of the FAT12 or FAT16 volume that a UF2 bootloader
// pretends to hold. The bootloader takes a block from any sector that is
// written, so no file has to be made.
type uf2Drive struct {
	info string // the text of INFO_UF2.TXT
	// free and end bound the unused space at the end of the volume, in bytes.
	free, end int64
}

// field returns one line's value from INFO_UF2.TXT.
func (d uf2Drive) field(name string) string {
	for line := range strings.Lines(d.info) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

type fatBootSector struct {
	Jump           [11]byte
	SectorSize     uint16
	ClusterSectors uint8
	Reserved       uint16
	Tables         uint8
	RootEntries    uint16
	FewSectors     uint16
	_              uint8
	TableSectors   uint16
	_              [8]byte
	ManySectors    uint32
}

func (b fatBootSector) valid() bool {
	return b.SectorSize == sectorSize && b.ClusterSectors != 0 && b.Tables != 0 && b.RootEntries != 0 && b.TableSectors != 0
}

var errNotUF2 = errors.New("the drive has no INFO_UF2.TXT, so it is not a UF2 bootloader")

// readUF2Drive refuses any other disk, so that nobody's files are overwritten.
func readUF2Drive(disk io.ReaderAt) (uf2Drive, error) {
	le := binary.LittleEndian
	var err error
	read := func(sector, count int64) []byte {
		data := make([]byte, count*sectorSize)
		if err == nil {
			_, err = disk.ReadAt(data, sector*sectorSize)
		}
		return data
	}
	var boot fatBootSector
	var start int64
	first := read(0, 1)
	if _, _ = binary.Decode(first, le, &boot); !boot.valid() { // so it has a partition table
		start = int64(le.Uint32(first[454:]))
		_, _ = binary.Decode(read(start, 1), le, &boot)
	}
	if !boot.valid() {
		return uf2Drive{}, cmp.Or(err, errNotUF2)
	}
	const entrySize, mostFAT12Clusters = 32, 4084
	table := start + int64(boot.Reserved)
	root := table + int64(boot.Tables)*int64(boot.TableSectors)
	data := root + (int64(boot.RootEntries)*entrySize+sectorSize-1)/sectorSize
	end := start + cmp.Or(int64(boot.FewSectors), int64(boot.ManySectors))
	sectorOf := func(cluster int64) int64 { return data + (max(cluster, 2)-2)*int64(boot.ClusterSectors) }

	var drive uf2Drive
	for entry := range slices.Chunk(read(root, data-root), entrySize) {
		if bytes.HasPrefix(entry, []byte("INFO_UF2TXT")) {
			drive.info = string(read(sectorOf(int64(le.Uint16(entry[26:]))), 1)[:min(le.Uint32(entry[28:]), sectorSize)])
			break
		}
	}
	if drive.info == "" {
		return uf2Drive{}, cmp.Or(err, errNotUF2)
	}
	usedBits, entryBits := 8*int64(len(bytes.TrimRight(read(table, int64(boot.TableSectors)), "\x00"))), int64(16)
	if (end-data)/int64(boot.ClusterSectors) <= mostFAT12Clusters {
		entryBits = 12
	}
	drive.free, drive.end = sectorOf((usedBits+entryBits-1)/entryBits)*sectorSize, end*sectorSize
	if err == nil && drive.free >= drive.end {
		err = errors.New("the drive is full")
	}
	return drive, err
}
