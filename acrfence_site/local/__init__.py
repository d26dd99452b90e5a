"""What `up` needs to run the whole service on one machine, with no set-up."""
