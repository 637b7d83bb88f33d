package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"hilrig/firmware"
	"hilrig/rig/evidence"
)

// Parcel is firmware on its way to an agent. It has images and their addresses,
// and nothing of a build that could steer a flasher: no arguments, scripts or paths.
type Parcel struct {
	Name     string  `json:"name"`
	Platform string  `json:"platform,omitempty"`
	Images   []Image `json:"images"`
	// Symbols is the ELF file, which names the place of a crash.
	Symbols *File `json:"symbols,omitempty"`
}

// File is a blob with the name that it had, whose ending may tell its format.
type File struct {
	Name string `json:"name"`
	Blob
}

// Image is one part of a Parcel.
type Image struct {
	File
	Address  *uint64 `json:"address,omitempty"`
	Domain   string  `json:"domain,omitempty"`
	Platform string  `json:"platform,omitempty"`
	// UF2 is the same image as its build made it for a UF2 bootloader.
	UF2 *File `json:"uf2,omitempty"`
}

const maxImages = 16

// Wrap describes firmware. It calls send for each file, which returns its blob.
func Wrap(f *firmware.Firmware, send func(path string) (Blob, error)) (p Parcel, err error) {
	if len(f.Parts) == 0 {
		return p, fmt.Errorf("%s is a program for the host, and cannot be flashed; build it for the board", f.Path)
	}
	file := func(path string) *File {
		if path == "" || err != nil {
			return nil
		}
		sent := &File{Name: filepath.Base(path)}
		sent.Blob, err = send(path)
		return sent
	}
	p = Parcel{Name: filepath.Base(f.Path), Platform: f.Platform, Symbols: file(f.ELF)}
	for _, part := range f.Parts {
		m := part.Image
		sent, uf2 := file(m.Path), file(part.Files[firmware.UF2])
		if err != nil {
			return p, err
		} else if sent.SHA256 != m.SHA256 {
			return p, fmt.Errorf("%s changed while it was being sent; let its build finish first", m.Path)
		}
		image := Image{File: *sent, Domain: part.Domain, Platform: part.Platform, UF2: uf2}
		if !m.Unplaced && (m.Format == firmware.Raw || m.Format == firmware.DFU) {
			image.Address = &m.Segments[0].Address
		}
		p.Images = append(p.Images, image)
	}
	return p, nil
}

// Unwrap lays the parcel out in dir. fetch returns the path of a blob on the same
// file system. With forUF2, the firmware is for a UF2 bootloader.
func (p Parcel) Unwrap(dir string, forUF2 bool, fetch func(Blob) (string, error)) (*firmware.Firmware, error) {
	if len(p.Images) == 0 || len(p.Images) > maxImages {
		return nil, fmt.Errorf("firmware in a lab has from 1 to %d images", maxImages)
	}
	var err error
	placed := 0
	place := func(file *File) string {
		if file == nil || err != nil {
			return ""
		}
		var from string
		if err = file.Check(firmware.MaxBytes); err == nil {
			from, err = fetch(file.Blob)
		}
		placed++
		path := filepath.Join(dir, strconv.Itoa(placed), plainName(file.Name))
		if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.Link(from, path))
		}
		return path
	}
	f := &firmware.Firmware{Path: plainName(p.Name), Identity: firmware.Identity{Platform: p.Platform}, ELF: place(p.Symbols)}
	for _, image := range p.Images {
		part := firmware.Part{Domain: image.Domain, Platform: image.Platform}
		if forUF2 && image.UF2 != nil {
			part.Files = map[firmware.Format]string{firmware.UF2: place(image.UF2)}
		}
		if path := place(&image.File); err == nil {
			part.Image, err = firmware.ReadImage(path, image.Address)
		}
		f.Parts = append(f.Parts, part)
	}
	return f, err
}

// plainName keeps a name's ending, and nothing that means more to a path or a shell.
func plainName(name string) string {
	if plain := evidence.FileName(name); plain == name {
		return plain
	}
	ending := filepath.Ext(name)
	if evidence.FileName("x"+ending) != "x"+ending {
		ending = ""
	}
	return evidence.FileName(name) + ending
}

// Has reports whether the parcel needs the file with that hash.
func (p Parcel) Has(hash string) bool {
	is := func(f *File) bool { return f != nil && f.SHA256 == hash }
	return is(p.Symbols) || slices.ContainsFunc(p.Images, func(m Image) bool { return is(&m.File) || is(m.UF2) })
}
