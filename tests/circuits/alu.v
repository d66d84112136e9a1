// Written the long way round, so that there is something to save.
module alu(input [4:0] a, b, c, input [1:0] op, output [5:0] y, output less);
  wire [5:0] ab = a + b, ac = a + c, difference = a - b;
  assign y = op == 0 ? ab : op == 1 ? ac : op == 2 ? difference : (a & b) | (a & c) | (a & b & c);
  assign less = (a < b) | (b > a & op[0]);
endmodule
