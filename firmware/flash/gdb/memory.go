package gdb

import (
	"cmp"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Region is a range of the target's memory. BlockSize is 0 unless it is flash.
type Region struct {
	Start, End, BlockSize uint64
	ReadOnly              bool
}

// MemoryMap returns the target's regions in order, or none if the server has no map.
func (c *Client) MemoryMap() ([]Region, error) {
	if !c.has("qXfer:memory-map:read") {
		return nil, nil
	}
	text, err := c.document("memory-map", "")
	if err != nil {
		return nil, err
	}
	var document struct {
		Memory []struct {
			Type      string `xml:"type,attr"`
			Start     string `xml:"start,attr"`
			Length    string `xml:"length,attr"`
			BlockSize string `xml:"property"`
		} `xml:"memory"`
	}
	err = xml.Unmarshal(text, &document)
	number := func(text string) uint64 {
		n, bad := strconv.ParseUint(cmp.Or(strings.TrimSpace(text), "0"), 0, 64)
		err = cmp.Or(err, bad)
		return n
	}
	var regions []Region
	for _, m := range document.Memory {
		start := number(m.Start)
		region := Region{Start: start, End: start + min(number(m.Length), ^start), ReadOnly: m.Type == "rom"}
		if m.Type == "flash" {
			region.BlockSize = max(number(m.BlockSize), 1)
		}
		regions = append(regions, region)
	}
	if err != nil {
		return nil, fmt.Errorf("read the GDB server's memory map: %w", err)
	}
	slices.SortFunc(regions, func(a, b Region) int { return cmp.Compare(a.Start, b.Start) })
	return regions, nil
}

func (c *Client) document(object, name string) ([]byte, error) {
	var text []byte
	for len(text) < maxPacket {
		reply, err := c.ask(fmt.Sprintf("qXfer:%s:read:%s:%x,%x", object, name, len(text), c.room/2))
		if err != nil {
			return nil, fmt.Errorf("read the target's %s: %w", object, err)
		}
		if text = append(text, reply[1:]...); reply[0] != 'm' || len(reply) == 1 {
			return text, nil
		}
	}
	return nil, fmt.Errorf("read the target's %s: it is over the limit of %d bytes", object, maxPacket)
}

// hexChunk is how many bytes fit in a packet as hex, in whole words.
func (c *Client) hexChunk() int { return c.room / 2 &^ 7 }

// Write stores bytes in RAM, or in an emulator's flash. It calls wrote with the
// size of each piece.
func (c *Client) Write(address uint64, data []byte, wrote func(int)) error {
	for chunk := range slices.Chunk(data, c.hexChunk()) {
		if err := c.do(fmt.Sprintf("M%x,%x:%s", address, len(chunk), hex.EncodeToString(chunk)), replyTimeout); err != nil {
			return fmt.Errorf("write at %#x: %w", address, err)
		}
		address += uint64(len(chunk))
		wrote(len(chunk))
	}
	return nil
}

// Read returns size bytes of memory. It calls read with the size of each piece.
func (c *Client) Read(address uint64, size int, read func(int)) ([]byte, error) {
	data := make([]byte, 0, size)
	for len(data) < size {
		before := len(data)
		reply, err := c.exchange(fmt.Sprintf("m%x,%x", address+uint64(before), min(size-before, c.hexChunk())), slowTimeout)
		if err == nil {
			data, err = hex.AppendDecode(data, reply)
		}
		if err != nil {
			return nil, fmt.Errorf("read at %#x: %w", address+uint64(before), err)
		}
		read(len(data) - before)
	}
	return data, nil
}

// Erase erases whole flash blocks.
func (c *Client) Erase(start, end uint64) error {
	if err := c.do(fmt.Sprintf("vFlashErase:%08x,%08x", start, end-start), slowTimeout); err != nil {
		return fmt.Errorf("erase %#x to %#x: %w", start, end, err)
	}
	return nil
}

// Program sends bytes for erased flash, in rising order of address. The server
// may keep them until Commit.
func (c *Client) Program(address uint64, data []byte, wrote func(int)) error {
	for len(data) > 0 {
		escaped, taken := escape(data, c.room)
		if err := c.do(fmt.Sprintf("vFlashWrite:%x:%s", address, escaped), slowTimeout); err != nil {
			return fmt.Errorf("write flash at %#x: %w", address, err)
		}
		address, data = address+uint64(taken), data[taken:]
		wrote(taken)
	}
	return nil
}

// Commit ends a series of Erase and Program calls.
func (c *Client) Commit() error {
	if err := c.do("vFlashDone", slowTimeout); err != nil {
		return fmt.Errorf("program the flash: %w", err)
	}
	return nil
}

// Holds asks the server whether memory has the CRC of data.
func (c *Client) Holds(address uint64, data []byte) (bool, error) {
	reply, err := c.exchange(fmt.Sprintf("qCRC:%x,%x", address, len(data)), slowTimeout)
	if err != nil {
		return false, err
	}
	sum, err := strconv.ParseUint(string(reply[1:]), 16, 32)
	return err == nil && reply[0] == 'C' && uint32(sum) == CRC(data), nil
}

// CRC is the protocol's CRC-32, which unlike hash/crc32 takes the top bit first.
func CRC(data []byte) uint32 {
	crc := ^uint32(0)
	for _, b := range data {
		crc ^= uint32(b) << 24
		for range 8 {
			crc = crc<<1 ^ 0x04c11db7&-(crc>>31)
		}
	}
	return crc
}
