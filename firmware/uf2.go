package firmware

import (
	"encoding/binary"
	"fmt"
	"slices"
)

const (
	uf2Magic    = "UF2\nWQ]\x9e"
	uf2EndMagic = 0x0ab16f30
	// UF2BlockSize is the size of a block, which is one disk sector.
	UF2BlockSize = 512

	uf2NotForFlash   = 0x0001
	uf2FileContainer = 0x1000
	uf2HasFamily     = 0x2000
	// UF2Absolute is the family of the lone block with which RP2350 files
	// start. By design its count never adds up.
	UF2Absolute = 0xe48bff57
	// UF2RP2350 is the family of a secure Arm image for that chip.
	UF2RP2350 = 0xe48bff59
)

type uf2Block struct {
	Magic                                       [8]byte
	Flags, Address, Size, Number, Count, Family uint32
	Data                                        [476]byte
	EndMagic                                    uint32
}

func parseUF2(image *Image, file []byte) error {
	if len(file)%UF2BlockSize != 0 {
		return fmt.Errorf("its size is not a multiple of %d, so it is cut short", UF2BlockSize)
	}
	// A file may join several runs of blocks, each numbered from 0.
	type place struct{ number, count uint32 }
	seen := map[place]int{}
	var places []place
	for i := range len(file) / UF2BlockSize {
		block := file[i*UF2BlockSize:][:UF2BlockSize]
		word := func(n int) uint32 { return binary.LittleEndian.Uint32(block[4*n:]) }
		flags, address, size, at, family := word(2), word(3), word(4), place{word(5), word(6)}, word(7)
		if string(block[:8]) != uf2Magic || word(127) != uf2EndMagic {
			return fmt.Errorf("block %d has the wrong magic number", i)
		}
		if size > uint32(len(uf2Block{}.Data)) || at.number >= at.count {
			return fmt.Errorf("block %d has an impossible size or number", i)
		}
		if flags&uf2HasFamily == 0 {
			family = 0
		}
		if family != UF2Absolute || i > 0 || at.count != 2 {
			seen[at]++
			places = append(places, at)
		}
		if flags&(uf2NotForFlash|uf2FileContainer) == 0 {
			image.add(family, uint64(address), block[32:32+size])
		}
	}
	for _, at := range places {
		if next := (place{(at.number + 1) % at.count, at.count}); seen[next] == 0 {
			return fmt.Errorf("block %d of %d is missing", next.number, next.count)
		}
	}
	image.Blocks = file
	return nil
}

// EncodeUF2 writes segments as a UF2 file for one family.
func EncodeUF2(segments []Segment, family uint32) ([]byte, error) {
	const payload = 256
	var blocks []uf2Block
	for _, s := range Pad(segments, payload) {
		if s.End() > 1<<32 {
			return nil, fmt.Errorf("address %#x does not fit in UF2", s.End()-1)
		}
		for at := 0; at < len(s.Data); at += payload {
			block := uf2Block{
				Magic: [8]byte([]byte(uf2Magic)), Flags: uf2HasFamily, Address: uint32(s.Address) + uint32(at),
				Size: payload, Number: uint32(len(blocks)), Family: family, EndMagic: uf2EndMagic,
			}
			copy(block.Data[:], s.Data[at:at+payload])
			blocks = append(blocks, block)
		}
	}
	for i := range blocks {
		blocks[i].Count = uint32(len(blocks))
	}
	return binary.Append(nil, binary.LittleEndian, blocks)
}

// UF2Family is a kind of chip, as UF2 numbers them.
type UF2Family struct {
	Name string
	ID   uint32
}

// UF2Families lists the families that rig knows by name.
func UF2Families() []UF2Family {
	return []UF2Family{
		{"nrf52840", 0xada52840}, {"nrf52833", 0x621e937a}, {"rp2040", 0xe48bff56}, {"rp2350", UF2RP2350},
		{"rp2-absolute", UF2Absolute}, {"samd21", 0x68ed2b88}, {"samd51", 0x55114460}, {"esp32s3", 0xc47e5767},
	}
}

// UF2FamilyName is a family's name, or else its number.
func UF2FamilyName(id uint32) string {
	all := UF2Families()
	if i := slices.IndexFunc(all, func(f UF2Family) bool { return f.ID == id }); i >= 0 {
		return all[i].Name
	}
	return fmt.Sprintf("%#08x", id)
}
