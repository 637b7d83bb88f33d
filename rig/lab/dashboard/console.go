package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"hilrig/rig/lab/client"
	"hilrig/rig/report"
)

func (v visit) board() string { return v.PathValue("agent") + "/" + v.PathValue("board") }

func (d *Dashboard) console(v visit) {
	for _, b := range d.lab.State().Boards {
		if b.Name == v.board() {
			v.page(b.Name, false, func(p *report.Page) {
				p.HTML(`<h2>%s</h2><p class="soft">What this board prints from now on, while a job or a person holds it. To type, use <code>rig console %s --lab FILE</code>.</p>`+
					`<pre id="console" class="card" role="log" aria-label="Console" tabindex="0"></pre>`, b.Name, b.Name)
			})
			return
		}
	}
	v.refuse(http.StatusNotFound, fmt.Errorf("the lab has no board %.130s", v.board()))
}

// output streams a console's bytes as they are, until the watcher leaves or is no longer welcome.
func (d *Dashboard) output(v visit) {
	ctx, stop := context.WithCancel(v.Context())
	defer stop()
	v.ResponseWriter.Header().Set("Content-Type", "text/plain; charset=utf-8")
	out := watcher{v, http.NewResponseController(v.ResponseWriter)}
	_ = out.SetReadDeadline(time.Time{}) // or the server's limit on a request would end the stream
	if _, err := out.Write(nil); err != nil {
		return
	}
	if err := client.Overhear(ctx, d.lab.Endpoint(), v.board(), out); err != nil {
		fmt.Fprintf(out, "\n[%v]\n", err)
	}
}

type watcher struct {
	visit visit
	*http.ResponseController
}

// Write asks again each time, so that a revoked member sees nothing more.
func (w watcher) Write(data []byte) (int, error) {
	if !w.visit.welcome() {
		return 0, http.ErrAbortHandler
	}
	n, err := w.visit.ResponseWriter.Write(data)
	if err != nil {
		return n, err
	}
	return n, w.Flush()
}
