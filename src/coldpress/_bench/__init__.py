"""`coldpress bench`: the same models timed in Coldpress and in whichever peers are installed."""
