package server

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// retain prunes at start-up, which any change of the setting is, and then each hour.
func (s *Server) retain() {
	keep := s.config.Retention
	if keep.MaxAge == 0 && keep.Newest == 0 {
		return
	}
	keep.InUse = func(dir string) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.open[filepath.Base(dir)] != nil
	}
	for ok := true; ok; ok = s.pause(time.Hour) {
		now := time.Now()
		pruned, err := keep.Prune(s.RunsDir(), now)
		if pruned != nil {
			for _, run := range pruned.Remove {
				id := filepath.Base(run.Dir)
				err = errors.Join(err, s.ForgetRun(id), s.note(s.endpoint.Party, "prune", id, ""))
			}
		}
		late, _ := filepath.Glob(s.path(lateDir, "*", "*"))
		for _, path := range late {
			if info, gone := os.Stat(path); gone == nil && keep.MaxAge > 0 && now.Sub(info.ModTime()) > keep.MaxAge {
				err = errors.Join(err, os.Remove(path))
			}
		}
		if err != nil {
			s.config.Log.Warn("pruning failed", "error", err)
		}
	}
}
