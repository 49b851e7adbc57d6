from coldpress._aliases import stand_in

stand_in(__name__)
