"""What every package needs: errors, settings, stored files and plain display."""
