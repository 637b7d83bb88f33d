package dashboard

import (
	"cmp"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"

	"hilrig/rig/report"
)

// uploadPolicy gives a run's files an origin of their own, with no way to make a
// request. Any user may have written them, and a report needs its script and its dialogs.
const uploadPolicy = "sandbox allow-scripts allow-forms allow-downloads; default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; base-uri 'none'"

// runFile serves one file of a run's folder. Only the report is a page.
func (d *Dashboard) runFile(v visit) {
	id, name := v.PathValue("id"), cmp.Or(v.PathValue("file"), report.HTMLFile)
	var file *os.File
	var info fs.FileInfo
	_, err := d.lab.Run(id)
	if err == nil {
		file, err = os.OpenInRoot(d.lab.RunDir(id), name)
	}
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	if err != nil || !info.Mode().IsRegular() {
		v.refuse(http.StatusNotFound, fmt.Errorf("the lab has no %.200s of a run %.64s; the run may still be going, or have been pruned", name, id))
		return
	}
	kind := "text/plain; charset=utf-8"
	if name == report.HTMLFile {
		kind = "text/html; charset=utf-8"
	} else if path.Ext(name) == ".pcapng" {
		kind = "application/x-pcapng"
	}
	v.ResponseWriter.Header().Set("Content-Type", kind)
	v.ResponseWriter.Header().Set("Content-Security-Policy", uploadPolicy)
	http.ServeContent(v.ResponseWriter, v.Request, "", info.ModTime(), file)
}
