/*
 * Receive queues whose slots and buffers stay the device's until the program polls the completion.
 */
#include "strict/lifetime.h"
#include "strict/loans.h"
#include "strict/refusal.h"
#include "strict/watched.h"

/* The loans of receives. Guarded by strict_lock. */
static struct table by_ticket;
static uint32_t last_ticket;

static struct loan *find_loan(uint32_t ticket)
{
	struct table_node *node;

	lock_take(&strict_lock);
	node = table_find(&by_ticket, ticket);
	lock_release(&strict_lock);
	return node ? container_of(node, struct loan, by_ticket) : NULL;
}

static uint32_t add_loan(struct strict_receives *receives, struct loan *loan)
{
	loan->queue = receives;
	list_append(&receives->loans, &loan->in_queue);
	receives->count++;
	if (receives->cq)
		receives->cq->receives++;
	lock_take(&strict_lock);
	do
		last_ticket = last_ticket % (TICKET_FOR_SEND - 1) + 1;
	while (table_find(&by_ticket, last_ticket));
	table_insert(&by_ticket, &loan->by_ticket, last_ticket);
	lock_release(&strict_lock);
	return loan->by_ticket.key;
}

static void end_loan(struct loan *loan)
{
	list_remove(&loan->in_queue);
	loan->queue->count--;
	if (loan->queue->cq)
		loan->queue->cq->receives--;
	lock_take(&strict_lock);
	table_remove(&by_ticket, &loan->by_ticket);
	lock_release(&strict_lock);
	loan_end(loan);
}

/* It is only a warning, since a protocol's credits may keep the number of messages lower. */
static void check_cq_size(struct strict_cq *cq, uint32_t receives)
{
	if (!cq || receives <= (uint32_t)cq->ibv->cqe || !strict_has(STRICT_SMALL_CQ) ||
	    atomic_exchange(&cq->has_warned, true))
		return;
	strict_report(STRICT_SMALL_CQ, WITNESSES({ "created at", lifetime_origin(cq->ibv) }),
		      "%u receives are posted for a CQ of %d entries, which overflows if that many "
		      "messages come before it is polled",
		      receives, cq->ibv->cqe);
}

/* Posting */

/*
 * Write a ticket in the entry that @wr is about to take. *@loan stays NULL for a request that the
 * queue itself will refuse.
 */
static int prepare(struct strict_receives *receives, const struct recv_queue *rq,
		   const struct table *regions, const struct ibv_recv_wr *wr, struct loan **loan)
{
	struct recv_wqe *wqe = work_queue_at(&rq->queue, rq->queue.tail);

	if (!strict_has_checks() || (uint32_t)wr->num_sge > rq->max_sge ||
	    (wr->num_sge && !wr->sg_list) || work_queue_count(&rq->queue) == rq->queue.depth)
		return 0;
	if (strict_has(STRICT_QUEUE_SIZE) && receives->count >= rq->queue.depth)
		return strict_refuse(STRICT_QUEUE_SIZE, ENOMEM,
				     "all %u slots of the receive queue are in use; a slot is free "
				     "only once its completion has been polled",
				     rq->queue.depth);
	*loan = loan_begin(&(struct domain){ regions, rq->pd }, wr->sg_list, wr->num_sge, "receive",
			   wr->wr_id);
	if (!*loan)
		return -ENOMEM;
	wqe->ticket = add_loan(receives, *loan);
	return 0;
}

int strict_post_recv(struct qp *qp, const struct ibv_recv_wr *wr)
{
	struct strict_receives *receives = &qp->strict->receives;
	struct loan *loan = NULL;
	int err = prepare(receives, &qp->own_rq, qp->domain.regions, wr, &loan)
			  ?: qp_post_recv(qp, wr);

	if (err && loan)
		end_loan(loan);
	else if (loan && receives->cq)
		check_cq_size(receives->cq, receives->cq->receives);
	return err;
}

int strict_post_srq_recv(struct strict_receives *receives, struct recv_queue *rq,
			 const struct table *regions, const struct ibv_recv_wr *wr)
{
	return prepare(receives, rq, regions, wr, &(struct loan *){ NULL })
		       ?: recv_queue_post(rq, wr);
}

/* Completing */

/*
 * An SRQ's receive joins the QP's, since its completion goes if the QP is reset or destroyed. An
 * XRC target's completions stay, and the target may outlive the SRQ.
 */
uint32_t receives_note_complete(struct qp *qp, bool has_failed)
{
	struct strict_receives *own = &qp->strict->receives;
	struct loan *loan = strict_has_checks() ? find_loan(qp->responder.recv->ticket) : NULL;

	if (!loan)
		return 0;
	if (has_failed)
		loan_return(loan);
	if (loan->queue != own && qp->type != IBV_QPT_XRC_RECV) {
		check_cq_size(own->cq, loan->queue->count);
		list_remove(&loan->in_queue);
		list_append(&own->loans, &loan->in_queue);
	}
	return loan->by_ticket.key;
}

void receives_note_polled(uint32_t ticket)
{
	struct loan *loan = find_loan(ticket);

	if (loan)
		end_loan(loan);
}

void strict_forget_receives(struct strict_receives *receives)
{
	list_for_each_entry(struct loan, loan, &receives->loans, in_queue)
		end_loan(loan);
}
